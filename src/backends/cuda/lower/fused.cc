// Fused regions as straight-line code on packs.
#include "backends/cuda/codegen/reduction.h"
#include "backends/cuda/codegen/scalar.h"
#include "backends/cuda/lower/lowering.h"

namespace gradloom::cuda {
namespace {

// The same elements in the same order, on as few axes as can be, but at least one.
StridedView collapsed(const StridedView& view) {
  StridedView merged = {.offset = view.offset};
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) continue;
    if (!merged.shape.empty() && merged.strides.back() == view.strides[axis] * view.shape[axis]) {
      merged.shape.back() *= view.shape[axis];
      merged.strides.back() = view.strides[axis];
    } else {
      merged.shape.push_back(view.shape[axis]);
      merged.strides.push_back(view.strides[axis]);
    }
  }
  return merged.shape.empty() ? StridedView{{1}, {1}, view.offset} : merged;
}

// Where the element at a row-major position lies.
std::string offset_of(const StridedView& view, const std::string& position) {
  std::string text = std::to_string(view.offset);
  const Ints spans = dense_strides(view.shape);
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.strides[axis] == 0) continue;
    const std::string wrap = axis == 0 ? "" : strf(" % {}", view.shape[axis]);
    text += strf(" + {} / {}{} * {}", position, spans[axis], wrap, view.strides[axis]);
  }
  return text;
}

bool has_whole_packs(const StridedView& view, int width) {
  const auto is_whole = [&](int64_t count) { return count % width == 0; };
  return view.strides.back() == 1 && is_whole(view.shape.back()) && is_whole(view.offset) &&
         std::all_of(view.strides.begin(), view.strides.end() - 1, is_whole);
}

// A thread loads all that it needs before it stores anything.
class Printer {
 public:
  Printer(const Graph& region, const ArrayList& operands, const ArrayList& results)
      : region_(region), sources_(region.values.size()), is_read_in_order_(operands.size(), true) {
    for (const Node& node : region.nodes) {
      if (node.op->kind == OpKind::kReduction) {
        fold_ = Fold::of(region.type(node.operands[0]).shape, node.attributes.ints("axes"));
      }
    }
    size_ = fold_ ? fold_->outer * fold_->length * fold_->inner : results[0].size();
    const int64_t run = !fold_ ? size_ : fold_->inner > 1 ? fold_->inner : fold_->length;
    code_.width = pack_width(run, chain(operands, results));

    for (int i = 0; i < std::ssize(operands); ++i) {
      code_.parameters.push_back({strf("in{}", i), operands[i]});
      sources_[region.inputs[i]] = {.operand = i, .view = StridedView::dense(region.type(region.inputs[i]).shape)};
    }
    for (const Node& node : region.nodes) print(node);
    for (int i = 0; i < std::ssize(results); ++i) print_result(i, results[i]);
    code_.body = strf("\n{}  FOR_LANES {{\n{}  }}\n{}", loads_, lanes_, stores_);
  }

  void launch(Sequence& sequence) const {
    fold_ ? launch_reduction(sequence, code_, *fold_, totals_) : launch_each(sequence, code_, size_);
  }

  std::vector<InPlace> in_place() const {
    std::vector<InPlace> pairs;
    for (const int result : stored_) {
      for (int operand = 0; operand < std::ssize(is_read_in_order_); ++operand) {
        const Type& type = region_.type(region_.inputs[operand]);
        const bool is_alike = type.size() == size_ && type.bytes() == region_.type(region_.outputs[result]).bytes();
        if (is_alike && is_read_in_order_[operand]) pairs.push_back({result, operand});
      }
    }
    return pairs;
  }

 private:
  // A value is a view of one of the kernel's operands, until it is needed in a variable.
  struct Source {
    int operand = -1;
    StridedView view;
    std::string variable;
  };

  std::string define(ValueId value, const std::string& initializer) {
    const std::string name = strf("v{}", value);
    lanes_ += strf("    const {} {} = {};\n", region_.type(value).dtype, name, initializer);
    return sources_[value].variable = name;
  }

  std::string variable_of(ValueId value) {
    const auto& [operand, whole_view, variable] = sources_[value];
    if (!variable.empty()) return variable;
    check(operand >= 0, "a reduction in a fused region must come last");
    const StridedView view = collapsed(whole_view);
    if (view.strides != Ints{1} || view.offset != 0) is_read_in_order_[operand] = false;
    if (code_.width > 1 && has_whole_packs(view, code_.width)) {
      code_.parameters[operand].access = Parameter::kInPacks;
      loads_ +=
          strf("  const auto pack{} = load<kWidth>(aligned, in{} + ({}));\n", value, operand, offset_of(view, "i"));
      return define(value, strf("pack{}.lanes[lane]", value));
    }
    const bool lanes_are_equal = view.strides.back() == 0 && view.shape.back() % code_.width == 0;
    return define(value, strf("in{}[{}]", operand, offset_of(view, lanes_are_equal ? "i" : "(i + lane)")));
  }

  void print(const Node& node) {
    const ValueId value = node.results[0];
    const Type& type = region_.type(value);
    if (node.is(op::kIota)) {
      define(value, "i + lane");
    } else if (node.is(op::kReshape)) {
      StridedView& view = (sources_[value] = sources_[node.operands[0]]).view;
      if (view.strides == dense_strides(view.shape)) view = {type.shape, dense_strides(type.shape), view.offset};
    } else if (node.op->kind == OpKind::kStrided) {
      const Source& whole = sources_[node.operands[0]];
      check(whole.operand >= 0 && whole.view.shape == region_.type(node.operands[0]).shape,
            "a {} in a fused region must apply to an input", node.op->name);
      sources_[value] = {whole.operand, whole.view.after(node)};
    } else if (node.op->kind == OpKind::kElementwise) {
      std::vector<std::string> arguments;
      for (const ValueId operand : node.operands) arguments.push_back(variable_of(operand));
      define(value, expression(node.op->scalar, region_.type(node.operands.back()).dtype, type.dtype, arguments));
    }
  }

  void print_result(int result, const Array& array) {
    const std::string name = strf("out{}", result);
    const Node* node = region_.producer(region_.outputs[result]);
    if (node != nullptr && node->op->kind == OpKind::kReduction) {
      const std::string term = variable_of(node->operands[0]);
      lanes_ += strf("    add{}(lane, {});\n", totals_.size(), term);
      totals_.push_back(Total::of(node->op->scalar, array.dtype, name + "[at] = total;"));
      code_.parameters.push_back({name, array});
      return;
    }
    const std::string variable = variable_of(region_.outputs[result]);
    loads_ += strf("  Pack<{0}_t, kWidth> {0}_pack;\n", name);
    lanes_ += strf("    {}_pack.lanes[lane] = {};\n", name, variable);
    stores_ += strf("  store(aligned, {0} + i, {0}_pack);\n", name);
    code_.parameters.push_back(packed(name, array));
    stored_.push_back(result);
  }

  const Graph& region_;
  std::vector<Source> sources_;
  Flags is_read_in_order_;   // for each operand
  std::vector<int> stored_;  // the results that are not reductions
  std::optional<Fold> fold_;
  int64_t size_;
  std::vector<Total> totals_;
  std::string loads_, lanes_, stores_;
  Code code_;
};

PreparedKernel lower_region(const Lowering& n, const Graph& region) {
  const Printer printer(region, n.operands, n.results);
  printer.launch(n.sequence);
  return n.sequence.finish(printer.in_place());
}

}  // namespace

PreparedKernel lower_fused(const Lowering& n) { return lower_region(n, *n.node.regions[0]); }

PreparedKernel lower_as_fused(const Lowering& n) {
  Builder builder;
  return lower_region(n, builder.finish(builder.copy(n.node, builder.inputs(n.graph.types(n.outer.operands)))));
}

void launch_conversion(Sequence& sequence, const Array& to, const Array& from, const Ints& permutation) {
  Builder builder;
  const Value x = builder.input(from);
  const Graph region = builder.finish({convert(permutation.empty() ? x : transpose(x, permutation), to.dtype)});
  Printer(region, {from}, {to}).launch(sequence);
}

Array converted(Sequence& sequence, const Array& array, DType dtype) {
  if (array.dtype == dtype) return array;
  Array copy = sequence.scratch({dtype, array.shape});
  launch_conversion(sequence, copy, array);
  return copy;
}

}  // namespace gradloom::cuda
