// Fused regions as programs for the tile interpreter.
#include "backends/cpu/kernels/tile_program.h"
#include "backends/cpu/kernels/vector_loops.h"
#include "backends/cpu/lower/lowering.h"

namespace gradloom::cpu {
namespace {

class Translator {
 public:
  explicit Translator(const Graph& region) : region_(region), sources_(region.values.size()) {}

  TileProgram run() {
    for (int i = 0; i < std::ssize(region_.inputs); ++i) {
      sources_[region_.inputs[i]] = {.operand = i, .view = StridedView::dense(region_.type(region_.inputs[i]).shape)};
    }
    for (const Node& node : region_.nodes) translate(node);
    for (int result = 0; result < std::ssize(region_.outputs); ++result) add_result(result);
    return std::move(program_);
  }

 private:
  // A value is a view of one of the kernel's operands, until a step loads it.
  struct Source {
    int operand = -1;
    StridedView view;
    int step = -1;
  };

  int add_step(TileStep step, ValueId value) {
    step.dtype = region_.type(value).dtype;
    program_.size = region_.type(value).size();
    program_.steps.push_back(std::move(step));
    return static_cast<int>(program_.steps.size()) - 1;
  }

  int step_of(ValueId value) {
    auto& [operand, view, step] = sources_[value];
    if (step >= 0) return step;
    const Strided layout(view.shape, view.strides, view.offset, size_of(region_.type(value).dtype));
    return step = add_step({.kind = TileStep::Kind::kLoad, .operand = operand, .layout = layout}, value);
  }

  void translate(const Node& node) {
    const ValueId value = node.results[0];
    Source& source = sources_[value];
    if (node.is(op::kIota)) {
      source.step = add_step({.kind = TileStep::Kind::kPositions}, value);
    } else if (node.is(op::kReshape)) {
      source = sources_[node.operands[0]];
      const bool is_dense = source.view.strides == dense_strides(source.view.shape);
      if (is_dense) {
        source.view = {region_.type(value).shape, dense_strides(region_.type(value).shape), source.view.offset};
      }
    } else if (node.op->kind == OpKind::kStrided) {
      const Source& whole = sources_[node.operands[0]];
      check(whole.operand >= 0 && whole.view.shape == region_.type(node.operands[0]).shape,
            "a {} in a fused region must apply to an input", node.op->name);
      source = {whole.operand, whole.view.after(node)};
    } else if (node.op->kind == OpKind::kElementwise) {
      TileStep step = {.op = node.op->scalar};
      for (const ValueId operand : node.operands) step.arguments.push_back(step_of(operand));
      source.step = add_step(step, value);
    }
  }

  void add_result(int result) {
    const ValueId value = region_.outputs[result];
    const Node* node = region_.producer(value);
    if (node != nullptr && node->op->kind == OpKind::kReduction) {
      program_.fold = Fold::of(region_.type(node->operands[0]).shape, node->attributes.ints("axes"));
      program_.reductions.push_back({step_of(node->operands[0]), node->op->scalar, result});
      return;
    }
    int step = step_of(value);
    if (program_.steps[step].kind == TileStep::Kind::kLoad || program_.steps[step].result >= 0) {
      step = add_step({.op = ScalarOp::kConvert, .arguments = {step}}, value);  // to its own type: a copy
    }
    program_.steps[step].result = result;
  }

  const Graph& region_;
  std::vector<Source> sources_;
  TileProgram program_;
};

// Scalars, such as a schedule's, are too few to matter.
std::string slow_path_of(const Graph& region) {
  for (const Node& node : region.nodes) {
    if (node.op->kind != OpKind::kElementwise) continue;
    const DType operand = region.type(node.operands.back()).dtype;
    const Type& result = region.type(node.results[0]);
    const bool is_portable =
        vector_loop(node.op->scalar, operand, result.dtype) == scalar_loop(node.op->scalar, operand, result.dtype);
    if (is_portable && is_float(operand) && result.size() > 1) {
      return strf("{} on {} is not vectorised", node.op->name, operand);
    }
  }
  return "";
}

PreparedKernel lower_region(const Graph& region) {
  const TileKernel tiles(shortened(Translator(region).run()));
  PreparedKernel prepared = {
      .kernel = [tiles](const Buffers& b) { tiles.run(b.operands.data(), b.results.data(), b.scratch); },
      .scratch_bytes = tiles.scratch_bytes(),
      .slow_path = slow_path_of(region),
  };
  for (int result = 0; result < std::ssize(region.outputs); ++result) {
    for (int operand = 0; operand < std::ssize(region.inputs); ++operand) {
      if (tiles.can_overwrite(result, operand)) prepared.in_place.push_back({result, operand});
    }
  }
  return prepared;
}

}  // namespace

PreparedKernel lower_fused(const Lowering& n) { return lower_region(*n.node.regions[0]); }

PreparedKernel lower_as_fused(const Lowering& n) {
  Builder builder;
  return lower_region(builder.finish(builder.copy(n.node, builder.inputs(n.operands))));
}

}  // namespace gradloom::cpu
