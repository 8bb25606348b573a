#include "ir/axes.h"

#include "ir/op.h"

namespace gradloom {

NodeSlots slots_in(const Graph& graph, const Node& node) {
  return {*node.op, node.attributes, graph.types(chain(node.operands, node.results)), node.operands.size()};
}

AxisLoops NodeSlots::everywhere(const Ints& axes) const {
  AxisLoops loops;
  for (const int64_t axis : axes) loops.push_back(everywhere(axis));
  return loops;
}

AxisLoops NodeSlots::loops() const { return op.axes.loops != nullptr ? op.axes.loops(*this) : AxisLoops(); }

std::optional<Ints> NodeSlots::axes_along(int64_t axis) const {
  for (const AxisLoop& loop : loops()) {
    if (loop.axes[result] != axis) continue;
    bool is_plain = loop.length == 0 && !loop.is_one_run && !contains(loop.axes, AxisLoop::kSummed);
    for (size_t slot = 0; slot < types.size(); ++slot) {
      is_plain =
          is_plain && (loop.axes[slot] == AxisLoop::kWhole || shape(slot)[loop.axes[slot]] == shape(result)[axis]);
    }
    if (is_plain) return loop.axes;
  }
  return std::nullopt;
}

Attributes NodeSlots::rearranged(const Ints& operand_axes, const Ints& result_axes, const Shape& shape) const {
  Attributes changed = attributes;
  const auto change = [&](auto key, const auto& rule) {
    if (attributes.has(key)) changed = changed.with(key, rule(attributes[key]));
  };
  const auto by_result_axis = [&](const Ints& values, Ints placed) {
    for (size_t axis = 0; axis < values.size(); ++axis) placed[result_axes[axis]] = values[axis];
    return placed;
  };
  change(attr::kShape, [&](const Shape& /*old*/) { return shape; });
  change(attr::kAxis, [&](int64_t axis) { return operand_axes[axis]; });
  // These are the axes that one side has and the other lacks.
  change(attr::kAxes, [&](const Ints& old) {
    Ints axes = pick(rank(result) > rank(0) ? result_axes : operand_axes, old);
    std::ranges::sort(axes);
    return axes;
  });
  change(attr::kPermutation,
         [&](const Ints& axes) { return by_result_axis(pick(operand_axes, axes), iota(0, std::ssize(shape))); });
  change(attr::kStarts, [&](const Ints& starts) { return by_result_axis(starts, Ints(shape.size(), 0)); });
  change(attr::kSteps, [&](const Ints& steps) { return by_result_axis(steps, Ints(shape.size(), 1)); });
  return changed;
}

AxisLoops element_loops(const NodeSlots& n) { return n.everywhere(iota(0, n.rank(0))); }

AxisLoops row_loops(const NodeSlots& n) {
  AxisLoops loops = n.everywhere(iota(0, n.rank(0) - 1));
  for (AxisLoop& loop : loops) {
    for (size_t slot = 0; slot < n.types.size(); ++slot) {
      if (n.rank(slot) == 1) loop.axes[slot] = slot < n.result ? AxisLoop::kWhole : AxisLoop::kSummed;
    }
  }
  return loops;
}

}  // namespace gradloom
