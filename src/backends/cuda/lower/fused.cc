// Fused regions as straight-line code on packs.
#include "backends/cuda/codegen/reduction.h"
#include "backends/cuda/codegen/scalar.h"
#include "backends/cuda/lower/lowering.h"
#include "plan/formula.h"

namespace gradloom::cuda {
namespace {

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
      : region_(region), formula_(formula_of(region)), is_read_in_order_(operands.size(), true) {
    const std::optional<Fold>& fold = formula_.fold;
    const int64_t run = !fold ? formula_.size : fold->inner > 1 ? fold->inner : fold->length;
    code_.width = pack_width(run, chain(operands, results));
    for (int i = 0; i < std::ssize(operands); ++i) code_.parameters.push_back({strf("in{}", i), operands[i]});
    for (int i = 0; i < std::ssize(formula_.steps); ++i) {
      lanes_ += strf("    const {} v{} = {};\n", formula_.steps[i].dtype, i, value_of(i));
    }
    for (int i = 0; i < std::ssize(results); ++i) print_result(i, results[i]);
    code_.body = strf("\n{}  FOR_LANES {{\n{}  }}\n{}", loads_, lanes_, stores_);
  }

  void launch(Sequence& sequence) const {
    formula_.fold ? launch_reduction(sequence, code_, *formula_.fold, totals_)
                  : launch_each(sequence, code_, formula_.size);
  }

  std::pair<Code, int64_t> as_part() const { return {code_, formula_.size}; }

  std::vector<InPlace> in_place() const {
    std::vector<InPlace> pairs;
    for (const int result : stored_) {
      for (int operand = 0; operand < std::ssize(is_read_in_order_); ++operand) {
        const Type& type = region_.type(region_.inputs[operand]);
        const bool is_alike =
            type.size() == formula_.size && type.bytes() == region_.type(region_.outputs[result]).bytes();
        if (is_alike && is_read_in_order_[operand]) pairs.push_back({result, operand});
      }
    }
    return pairs;
  }

 private:
  std::string value_of(int index) {
    const Formula::Step& step = formula_.steps[index];
    if (step.kind == Formula::Step::Kind::kPosition) return "i + lane";
    if (step.kind == Formula::Step::Kind::kLoad) return load(index, step.operand, step.view.collapsed());
    std::vector<std::string> arguments;
    arguments.reserve(step.arguments.size());
    for (const int argument : step.arguments) arguments.push_back(strf("v{}", argument));
    return expression(step.op, formula_.steps[step.arguments.back()].dtype, step.dtype, arguments);
  }

  std::string load(int step, int operand, const StridedView& view) {
    if (view.strides != Ints{1} || view.offset != 0) is_read_in_order_[operand] = false;
    if (code_.width > 1 && has_whole_packs(view, code_.width)) {
      code_.parameters[operand].access = Parameter::kInPacks;
      loads_ +=
          strf("  const auto pack{} = load<kWidth>(aligned, in{} + ({}));\n", step, operand, offset_of(view, "i"));
      return strf("pack{}.lanes[lane]", step);
    }
    const bool lanes_are_equal = view.strides.back() == 0 && view.shape.back() % code_.width == 0;
    return strf("in{}[{}]", operand, offset_of(view, lanes_are_equal ? "i" : "(i + lane)"));
  }

  void print_result(int result, const Array& array) {
    const std::string name = strf("out{}", result);
    const auto& [step, reduction] = formula_.results[result];
    if (reduction) {
      lanes_ += strf("    add{}(lane, v{});\n", totals_.size(), step);
      totals_.push_back(Total::of(*reduction, array.dtype, name + "[at] = total;"));
      code_.parameters.push_back({name, array});
      return;
    }
    loads_ += strf("  Pack<{0}_t, kWidth> {0}_pack;\n", name);
    lanes_ += strf("    {}_pack.lanes[lane] = v{};\n", name, step);
    stores_ += strf("  store(aligned, {0} + i, {0}_pack);\n", name);
    code_.parameters.push_back(packed(name, array));
    stored_.push_back(result);
  }

  const Graph& region_;
  Formula formula_;
  Flags is_read_in_order_;   // for each operand
  std::vector<int> stored_;  // the results that are not reductions
  std::vector<Total> totals_;
  std::string loads_, lanes_, stores_;
  Code code_;
};

}  // namespace

PreparedKernel lower_fused(const Lowering& n) {
  const Region region = n.spec.as_region();
  const Printer printer(*region, n.operands, n.results);
  printer.launch(n.sequence);
  return n.sequence.finish(printer.in_place());
}

PreparedKernel lower_together(const Lowering& n) {
  const Graph& region = *n.spec.regions[0];
  const std::vector<int> uses = region.use_counts();
  ArrayList arrays(region.values.size());
  assign(arrays, region.inputs, n.operands);
  assign(arrays, region.outputs, n.results);
  std::vector<std::pair<Code, int64_t>> parts;
  std::vector<InPlace> in_place;
  for (const Node& node : region.nodes) {
    const Printer printer(*node.regions[0], look_up(arrays, node.operands), look_up(arrays, node.results));
    parts.push_back(printer.as_part());
    for (const auto& [result, operand] : printer.in_place()) {
      if (uses[node.operands[operand]] > 1) continue;  // another part may not have read it yet
      in_place.push_back({static_cast<int>(arrays[node.results[result]].index),
                          static_cast<int>(arrays[node.operands[operand]].index)});
    }
  }
  launch_together(n.sequence, parts);
  return n.sequence.finish(in_place);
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
