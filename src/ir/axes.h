// How an operator's axes map to those of its results. Sharding, re-batching, mapping over a batch and the
// choice of layout all follow from this.
//
// Most operators are a nest of loops, each of which runs along one axis of some of the node's slots. Those are its
// operands, and then its results. A matrix product has three loops: the rows, the columns, and the sum.
#pragma once

#include "base/shape.h"
#include "ir/attributes.h"

namespace gradloom {

struct Graph;
struct Node;
struct Op;

struct AxisLoop {
  // In place of an axis: every step reads all of this operand, or adds to all of this result.
  static constexpr int64_t kWhole = -1;
  static constexpr int64_t kSummed = -2;

  Ints axes;                // for each slot
  int64_t length = 0;       // if not 0, the loop has only this many steps, as of groups of channels
  bool is_one_run = false;  // if so, a step must know its position, and the steps depend on each other
  int64_t alignment = 0;    // if not 0, the slots hold different numbers of whole runs, whose length must divide this
};
using AxisLoops = std::vector<AxisLoop>;

// What a rule of axes sees of a node.
struct NodeSlots {
  const Op& op;
  const Attributes& attributes;
  std::vector<Type> types;
  size_t result;  // the first result's slot

  bool is(const Op& other) const { return &op == &other; }
  const Shape& shape(size_t slot) const { return types[slot].shape; }
  int64_t rank(size_t slot) const { return types[slot].rank(); }
  // Along the same axis of every slot.
  AxisLoop everywhere(int64_t axis) const { return {Ints(types.size(), axis)}; }
  AxisLoops everywhere(const Ints& axes) const;

  // The operator's. There are none if it has no rule.
  AxisLoops loops() const;
  // For each slot, the axis that runs with this one of the first result. Nothing unless each position along that is
  // computed alone, and alike.
  std::optional<Ints> axes_along(int64_t axis) const;
  // The attributes for the same work on rearranged axes. The lists give each old axis of the first operand
  // and result its new position. Any other axis of `shape`, the new result's, passes through unchanged.
  Attributes rearranged(const Ints& operand_axes, const Ints& result_axes, const Shape& shape) const;
};

NodeSlots slots_in(const Graph& graph, const Node& node);

// How freely an operator's axes may be rearranged. Each allows what those before it do.
enum class AxisOrder : std::uint8_t {
  kFixed,
  kLeading,  // its first operand may have any number of axes in front, so that a batch is just one more
  kAny,      // only its attributes tell its axes apart, so it works in any layout
};

struct AxisRule {
  AxisLoops (*loops)(const NodeSlots&) = nullptr;
  AxisOrder order = AxisOrder::kFixed;
};

// The two rules that most operators have.
AxisLoops element_loops(const NodeSlots& n);
// Each row alone. The vectors along the last axis are whole, and their gradients are sums over the rows.
AxisLoops row_loops(const NodeSlots& n);
constexpr AxisRule kEachElement = {element_loops, AxisOrder::kAny};
constexpr AxisRule kEachRow = {row_loops, AxisOrder::kLeading};

}  // namespace gradloom
