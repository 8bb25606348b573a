// Most operators are a nest of loops, each of which runs along one axis of some slots. Ranks can share any one loop.
// The slots that it runs along are then split, other operands are whole, and a result that it sums into is partial.
#include "shard/signatures.h"

#include <numeric>

#include "ops/ops.h"

namespace gradloom {
namespace {

// In place of an axis.
constexpr int64_t kWhole = -1;
constexpr int64_t kSummed = -2;

struct Loop {
  Ints axes;           // for each slot
  int64_t length = 0;  // if not 0, the loop has only this many steps, as of groups of channels
  bool is_one_run = false;
  int64_t alignment = 0;  // if not 0, the slots hold different numbers of whole runs, whose length must divide this
};
using Loops = std::vector<Loop>;

struct Site {
  const Graph& graph;
  const Node& node;
  Types types = graph.types(slots_of(node));
  size_t result = node.operands.size();

  const Shape& shape(size_t slot) const { return types[slot].shape; }
  int64_t rank(size_t slot) const { return types[slot].rank(); }
  // Along the same axis of every slot.
  Loop everywhere(int64_t axis) const { return {Ints(types.size(), axis)}; }
  Loops everywhere(const Ints& axes) const {
    Loops loops;
    for (const int64_t axis : axes) loops.push_back(everywhere(axis));
    return loops;
  }
};

Loops broadcast_loops(const Site& n) {
  Loops loops;
  int64_t kept = 0;
  for (const int64_t axis : iota(0, n.rank(1))) {
    loops.push_back({{contains(n.node.attributes[attr::kAxes], axis) ? kWhole : kept++, axis}});
  }
  return loops;
}

Loops reduction_loops(const Site& n) {
  Loops loops;
  int64_t kept = 0;
  for (const int64_t axis : iota(0, n.rank(0))) {
    const bool is_folded = contains(n.node.attributes[attr::kAxes], axis);
    if (!is_folded || n.node.is(op::kReduceSum)) loops.push_back({{axis, is_folded ? kSummed : kept++}});
  }
  return loops;
}

// Of a slice, a pad or a concatenation. An axis that it changes can be split if whole runs are taken or added.
Loops window_loops(const Site& n) {
  Loops loops;
  for (const int64_t axis : iota(0, n.rank(0))) {
    Loop loop = n.everywhere(axis);
    if (n.node.is(op::kPad)) loop.axes[1] = kWhole;
    if (!n.node.is(op::kConcat)) {
      if (n.node.attributes[attr::kSteps][axis] != 1) continue;
      loop.alignment = n.node.attributes[attr::kStarts][axis];
    }
    for (size_t slot = 0; slot < n.types.size(); ++slot) {
      if (loop.axes[slot] != kWhole) loop.alignment = std::gcd(loop.alignment, n.shape(slot)[axis]);
    }
    loops.push_back(loop);
  }
  return loops;
}

// Where the indexed axis is split, each rank takes or adds only the rows that it has.
Loops indexing_loops(const Site& n) {
  const int64_t indexed = n.node.attributes[attr::kAxis];
  const bool gathers = n.node.is(op::kGather);
  const bool adds = n.node.is(op::kScatterAdd);
  Loops loops;
  for (const int64_t axis : without(iota(0, n.rank(0)), {indexed})) {
    const int64_t moved = axis < indexed ? axis : axis + n.rank(1) - 1;
    loops.push_back({gathers ? Ints{axis, kWhole, moved} : Ints{axis, kWhole, moved, axis}});
  }
  if (gathers) loops.push_back({.axes = {indexed, kWhole, kSummed}, .is_one_run = true});
  if (adds) loops.push_back({.axes = {indexed, kWhole, kWhole, indexed}, .is_one_run = true});
  // A few rows of a large table are cheaper to exchange than the table is to sum.
  const Node* base = n.graph.producer(n.node.operands[0]);
  const bool is_sparse = adds && base != nullptr && base->is(op::kBroadcast) && n.types[0].size() > n.types[2].size();
  for (const int64_t axis : iota(0, n.rank(1))) {
    if (gathers) loops.push_back({{kWhole, axis, indexed + axis}});
    if (adds && !is_sparse) loops.push_back({{kSummed, axis, indexed + axis, kSummed}});
  }
  return loops;
}

Loops matmul_loops(const Site& n) {
  if (n.result != 2) return {};
  const int64_t row = n.rank(0) - 2;
  const int64_t ta = n.node.attributes[attr::kTransposeA];
  const int64_t tb = n.node.attributes[attr::kTransposeB];
  return chain(
      n.everywhere(iota(0, row)),
      Loops{{{row + ta, kWhole, row}}, {{kWhole, row + 1 - tb, row + 1}}, {{row + 1 - ta, row + tb, kSummed}}});
}

Loops convolution_loops(const Site& n) {
  const int64_t channels = n.rank(0) - 1;
  const int64_t groups = n.node.attributes[attr::kGroups];
  const auto loop = [&](int64_t x, int64_t w, int64_t y, int64_t length = 0) {
    Loop made = {{x, w, y}, length};
    if (n.node.is(op::kConvInputGrad)) std::swap(made.axes[0], made.axes[2]);
    if (n.node.is(op::kConvWeightGrad)) std::swap(made.axes[1], made.axes[2]);
    if (made.axes[2] == kWhole) made.axes[2] = kSummed;
    return made;
  };
  if (groups > 1) return {loop(0, kWhole, 0), loop(channels, 0, channels, groups)};
  return {loop(0, kWhole, 0), loop(kWhole, 0, channels), loop(channels, 1, kWhole)};
}

Loops attention_loops(const Site& n) {
  Loop batch = n.everywhere(0);
  Loop heads = n.everywhere(2);
  heads.length = n.shape(1)[2];
  if (const size_t mask = n.node.is(op::kAttention) ? 3 : 4; mask < n.result) {
    batch.axes[mask] = n.shape(mask)[0] == 1 ? kWhole : 0;
    heads.axes[mask] = n.shape(mask)[1] == 1 ? kWhole : 1;
  }
  return {batch, heads};
}

// Each row alone. The vectors along the last axis are whole, and their gradients are sums over the rows.
Loops row_loops(const Site& n) {
  Loops loops = n.everywhere(iota(0, n.rank(0) - 1));
  for (Loop& loop : loops) {
    for (size_t slot = 0; slot < n.types.size(); ++slot) {
      if (n.rank(slot) == 1) loop.axes[slot] = slot < n.result ? kWhole : kSummed;
    }
  }
  return loops;
}

Loops cross_entropy_loops(const Site& n) {
  const Ints classes = n.node.is(op::kCrossEntropy) ? Ints{1, kWhole, kWhole} : Ints{1, kWhole, kWhole, 1};
  return {n.everywhere(0), {.axes = classes, .is_one_run = true}};
}

Loops loops_of(const Site& n) {
  using namespace op;
  const Op& op = *n.node.op;
  const auto is = [&](const auto&... ops) { return ((&op == &ops) || ...); };
  const Ints axes = iota(0, n.rank(0));
  if (op.kind == OpKind::kElementwise || is(kStopGradient, kIota)) return n.everywhere(axes);
  if (op.kind == OpKind::kReduction) return reduction_loops(n);
  if (is(kBroadcast)) return broadcast_loops(n);
  if (is(kTranspose)) {
    Loops loops;
    for (const int64_t axis : axes) loops.push_back({{n.node.attributes[attr::kPermutation][axis], axis}});
    return loops;
  }
  if (is(kSlice, kPad, kConcat)) return window_loops(n);
  if (is(kGather) || is_scatter(op)) return indexing_loops(n);
  if (is(kCumSum)) return n.everywhere(without(axes, {n.node.attributes[attr::kAxis]}));
  if (is(kMatmul)) return matmul_loops(n);
  if (is(kConv, kConvInputGrad, kConvWeightGrad)) return convolution_loops(n);
  if (is(kMaxPool, kMaxUnpool)) return n.everywhere({0, axes.back()});
  if (is(kAttention, kAttentionGrad)) return attention_loops(n);
  if (is(kCrossEntropy, kCrossEntropyGrad)) return cross_entropy_loops(n);
  if (is(kSoftmax, kLogSoftmax, kArgSort, kLayerNorm, kLayerNormGrad, kRmsNorm, kRmsNormGrad)) return row_loops(n);
  return {};
}

bool can_sum(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kF64 || dtype == DType::kI32 || dtype == DType::kI64;
}

std::optional<Layouts> share_loop(const Site& n, const Loop& loop, size_t given, const Layout& split) {
  const int64_t run_length = n.shape(given)[split.axis] / split.runs;
  if (loop.length % (split.runs * split.units) != 0 || loop.alignment % run_length != 0) return {};
  if (loop.is_one_run && split.runs > 1) return {};
  Layouts layouts(n.types.size());
  for (size_t slot = 0; slot < layouts.size(); ++slot) {
    const int64_t axis = loop.axes[slot];
    if (axis == kSummed && !can_sum(n.types[slot].dtype)) return {};
    if (axis == kSummed) layouts[slot] = Layout::partial();
    if (axis < 0) continue;
    layouts[slot] =
        Layout::split(axis, split.units, loop.alignment > 0 ? n.shape(slot)[axis] / run_length : split.runs);
  }
  return layouts;
}

// The pieces stay where they are in row-major order, and must lie along one axis of the other shape.
std::optional<Layouts> share_reshape(const Site& n, size_t given, const Layout& split) {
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
  const Site n = {graph, node};
  if (std::ranges::any_of(n.types, [](const Type& type) { return type.size() == 0; })) return {};
  if (node.is(op::kReshape)) return share_reshape(n, slot, split);
  for (const Loop& loop : loops_of(n)) {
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
