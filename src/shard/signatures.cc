// Ranks can share any one of the loops that an operator is a nest of.
// The slots that it runs along are then split, other operands are whole, and a result that it sums into is partial.
#include "shard/signatures.h"

#include "ops/ops.h"

namespace gradloom {
namespace {

// A few rows of a large table are cheaper to exchange than the table is to sum.
bool adds_few_rows(const Graph& graph, const Node& node) {
  const Node* base = node.is(op::kScatterAdd) ? graph.producer(node.operands[0]) : nullptr;
  return base != nullptr && base->is(op::kBroadcast) &&
         graph.type(node.operands[0]).size() > graph.type(node.operands[2]).size();
}

bool can_sum(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kF64 || dtype == DType::kI32 || dtype == DType::kI64;
}

std::optional<Layouts> share_loop(const NodeSlots& n, const AxisLoop& loop, size_t given, const Layout& split) {
  const int64_t run_length = n.shape(given)[split.axis] / split.runs;
  if (loop.length % (split.runs * split.units) != 0 || loop.alignment % run_length != 0) return {};
  if (loop.is_one_run && split.runs > 1) return {};
  Layouts layouts(n.types.size());
  for (size_t slot = 0; slot < layouts.size(); ++slot) {
    const int64_t axis = loop.axes[slot];
    if (axis == AxisLoop::kSummed && !can_sum(n.types[slot].dtype)) return {};
    if (axis == AxisLoop::kSummed) layouts[slot] = Layout::partial();
    if (axis < 0) continue;
    layouts[slot] =
        Layout::split(axis, split.units, loop.alignment > 0 ? n.shape(slot)[axis] / run_length : split.runs);
  }
  return layouts;
}

// The pieces stay where they are in row-major order, and must lie along one axis of the other shape.
std::optional<Layouts> share_reshape(const NodeSlots& n, size_t given, const Layout& split) {
  const Shape& other = n.shape(1 - given);
  const int64_t before = Pieces::of(n.shape(given), split).before;
  for (const int64_t axis : iota(0, std::ssize(other))) {
    const int64_t outer = element_count(other, 0, axis);
    if (before % outer != 0 || outer * other[axis] % (before * split.units) != 0) continue;
    Layouts layouts(2, split);
    layouts[1 - given] = Layout::split(axis, split.units, before / outer);
    return layouts;
  }
  return {};
}

}  // namespace

std::optional<Layouts> split_signature(const Graph& graph, const Node& node, size_t slot, const Layout& split) {
  const NodeSlots n = slots_in(graph, node);
  if (std::ranges::any_of(n.types, [](const Type& type) { return type.size() == 0; })) return {};
  if (node.is(op::kReshape)) return share_reshape(n, slot, split);
  for (const AxisLoop& loop : n.loops()) {
    if (loop.axes[0] == AxisLoop::kSummed && adds_few_rows(graph, node)) continue;
    if (loop.axes[slot] == split.axis) return share_loop(n, loop, slot, split);
  }
  return {};
}

std::optional<Layouts> partial_signature(const Graph& graph, const Node& node) {
  const Type& result = graph.type(node.results[0]);
  const bool widens = node.is(elementwise_op(ScalarOp::kConvert)) && result.dtype == DType::kF64 && result.size() == 1;
  const bool adds = node.is(elementwise_op(ScalarOp::kAdd)) || node.is(op::kScatterAdd) || node.is(op::kReduceSum);
  const bool moves = node.is(op::kReshape) || node.is(op::kTranspose) || node.is(op::kSlice) || node.is(op::kConcat);
  if (!widens && !adds && !moves) return {};
  Layouts layouts(node.operands.size() + 1, Layout::partial());
  if (node.is(op::kScatterAdd)) layouts[1] = {};
  return layouts;
}

}  // namespace gradloom
