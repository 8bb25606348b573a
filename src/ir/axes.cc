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
