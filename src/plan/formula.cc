#include "plan/formula.h"

#include <utility>

#include "ops/views.h"

namespace gradloom {
namespace {

class FormulaWriter {
 public:
  explicit FormulaWriter(const Graph& region) : region_(region), sources_(region.values.size()) {}

  Formula run() && {
    for (int i = 0; i < std::ssize(region_.inputs); ++i) {
      sources_[region_.inputs[i]] = {.operand = i, .view = StridedView::dense(region_.type(region_.inputs[i]).shape)};
    }
    for (const Node& node : region_.nodes) add_node(node);
    for (const ValueId output : region_.outputs) add_result(output);
    return std::move(formula_);
  }

 private:
  using Kind = Formula::Step::Kind;

  // A value is a view of one of the operands, until a step loads it.
  struct Source {
    int operand = -1;
    StridedView view;
    int step = -1;
  };

  int add_step(Formula::Step step, ValueId value) {
    step.dtype = region_.type(value).dtype;
    check(formula_.steps.empty() || formula_.size == region_.type(value).size(), "a fused region must have one size");
    formula_.size = region_.type(value).size();
    formula_.steps.push_back(std::move(step));
    return sources_[value].step = static_cast<int>(formula_.steps.size()) - 1;
  }

  int step_of(ValueId value) {
    const auto& [operand, view, step] = sources_[value];
    if (step >= 0) return step;
    check(operand >= 0, "a reduction in a fused region must come last");
    return add_step({.kind = Kind::kLoad, .operand = operand, .view = view}, value);
  }

  void add_node(const Node& node) {
    const ValueId value = node.results[0];
    if (node.is(op::kIota)) {
      add_step({.kind = Kind::kPosition}, value);
    } else if (node.is(op::kReshape)) {
      const Shape& shape = region_.type(value).shape;
      StridedView& view = (sources_[value] = sources_[node.operands[0]]).view;
      if (view.strides == dense_strides(view.shape)) view = {shape, dense_strides(shape), view.offset};
    } else if (node.op->kind == OpKind::kStrided) {
      const Source& whole = sources_[node.operands[0]];
      check(whole.operand >= 0 && whole.view.shape == region_.type(node.operands[0]).shape,
            "a {} in a fused region must apply to an input", node.op->name);
      sources_[value] = {whole.operand, view_after(node, whole.view)};
    } else if (node.op->kind == OpKind::kElementwise) {
      Formula::Step step = {.op = node.op->scalar};
      for (const ValueId operand : node.operands) step.arguments.push_back(step_of(operand));
      add_step(step, value);
    } else {
      check(node.op->kind == OpKind::kReduction, "a fused region cannot hold a {}", node.op->name);
    }
  }

  void add_result(ValueId value) {
    const Node* node = region_.producer(value);
    if (node == nullptr || node->op->kind != OpKind::kReduction) return formula_.results.push_back({step_of(value)});
    const Fold fold = Fold::of(region_.type(node->operands[0]).shape, node->attributes[attr::kAxes]);
    check(std::exchange(formula_.fold, fold).value_or(fold) == fold, "a fused region's reductions must be alike");
    formula_.results.push_back({step_of(node->operands[0]), node->op->scalar});
  }

  const Graph& region_;
  std::vector<Source> sources_;
  Formula formula_;
};

}  // namespace

Formula formula_of(const Graph& region) { return FormulaWriter(region).run(); }

}  // namespace gradloom
