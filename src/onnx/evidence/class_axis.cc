#include "onnx/evidence/class_axis.h"

#include "ops/ops.h"

namespace gradloom::onnx {
namespace {

using Place = std::pair<ValueId, int64_t>;  // a value and one of its axes

// Whether an axis of the node's result counts a softmax's classes or a layer's outputs. None if the node is neither.
std::optional<bool> is_own_axis(const Trial& trial, const Node& node, int64_t axis) {
  const int64_t last = trial.graph.type(node.results[0]).rank() - 1;
  if (node.is(op::kSoftmax) || node.is(op::kLogSoftmax) || node.is(op::kConv) || node.is(op::kConvInputGrad))
    return axis == last;
  if (node.is(op::kMatmul)) {
    return (axis == last && !trial.is_data[node.operands[1]]) || (axis == last - 1 && !trial.is_data[node.operands[0]]);
  }
  if (node.is(op::kGather) && !trial.is_data[node.operands[0]]) return axis == last;
  return std::nullopt;
}

// The axis of the first operand that an axis of the result is, or is a part of.
std::optional<int64_t> axis_before(const Graph& graph, const Node& node, int64_t axis) {
  const Shape& before = graph.type(node.operands[0]).shape;
  const Shape& after = graph.type(node.results[0]).shape;
  if (node.is(op::kTranspose)) return node.attributes[attr::kPermutation][axis];
  if (node.op->kind == OpKind::kReduction)
    return without(iota(0, std::ssize(before)), node.attributes[attr::kAxes])[axis];
  if (node.is(op::kBroadcast)) {
    const Ints kept = without(iota(0, std::ssize(after)), node.attributes[attr::kAxes]);
    return contains(kept, axis) ? std::optional(std::ranges::find(kept, axis) - kept.begin()) : std::nullopt;
  }
  if (node.is(op::kGather)) {
    const int64_t indexed = node.attributes[attr::kAxis];
    return axis <= indexed ? axis : std::max(indexed, axis + std::ssize(before) - std::ssize(after));
  }
  if (node.is(op::kReshape)) {
    const int64_t stride = dense_strides(after)[axis];
    for (int64_t i = 0; i < std::ssize(before) && stride > 0; ++i) {
      const int64_t dense = dense_strides(before)[i];
      if (dense > 0 && stride % dense == 0 && before[i] * dense % (stride * after[axis]) == 0) return i;
    }
    return std::nullopt;
  }
  return before.size() == after.size() && node.regions.empty() ? std::optional(axis) : std::nullopt;
}

bool is_shown(const Trial& trial, Place start) {
  std::set<Place> seen;
  for (std::vector<Place> pending = {start}; !pending.empty();) {
    const auto [value, axis] = pending.back();
    pending.pop_back();
    const Node* node = trial.graph.producer(value);
    if (node == nullptr || !trial.is_data[value] || node->results[0] != value || !seen.emplace(value, axis).second)
      continue;
    if (const std::optional<bool> is_own = is_own_axis(trial, *node, axis)) {
      if (*is_own) return true;
    } else if (node->op->kind == OpKind::kElementwise || node->is(op::kConcat)) {
      for (const ValueId operand : node->operands) pending.emplace_back(operand, axis);
    } else if (const std::optional<int64_t> before = axis_before(trial.graph, *node, axis)) {
      pending.emplace_back(node->operands[0], *before);
    }
  }
  return false;
}

}  // namespace

std::optional<int64_t> settle_class_axis(const Trial& trial, size_t output, const std::string& name,
                                         const Ints& fitting, const Ints& summing, const Ints& given_axes,
                                         std::optional<int64_t> option, Inquiry& inquiry) {
  Evidence<int64_t> evidence;
  Question question = {
      strf("Which axis of '{}' counts the classes? The target fits several, and the graph and the labels do not "
           "single one out.",
           name),
      {name}};
  for (const int64_t axis : fitting) {
    question.options.push_back(strf("--class-axis {}", given_axes[axis]));
    if (fitting.size() == 1 || is_shown(trial, {trial.graph.outputs[output], axis})) {
      evidence.add(Strength::kStructure, axis, "that of the last layer's outputs");
    }
  }
  if (summing.size() == 1) evidence.add(Strength::kStructure, summing[0], "the labels sum to 1 along it");
  if (fitting.size() == 1) return option.value_or(fitting[0]);
  const std::optional<Fact<int64_t>> fact = inquiry.settle({"class_axis", name}, evidence, option);
  if (!fact) inquiry.ask(question);
  return fact ? std::optional(fact->value) : std::nullopt;
}

}  // namespace gradloom::onnx
