// Following some of a tensor's positions from node to node, by each operator's rule of axes.
#pragma once

#include <optional>

#include "ir/op.h"

namespace gradloom {

// The middle of a tensor that is seen as [outer, length, rest]. It may be a part of one axis, or span several, so a
// reshape leaves it as it is.
struct Cut {
  int64_t outer = 1;
  int64_t length = 0;  // 0 if the tensor is not cut

  bool is_whole() const { return length == 0; }
  bool operator==(const Cut&) const = default;
};
using Cuts = std::vector<Cut>;

// The shape with `count` positions in place of the cut's. Nothing if its axes do not divide there.
std::optional<Shape> with_length(const Shape& shape, Cut cut, int64_t count);

// The cut of each operand and result, if the work on each position of this slot's cut is separate. Each position reads
// all of an operand that is whole, and adds to all of a result that is.
std::optional<Cuts> follow_cut(const NodeSlots& slots, size_t slot, Cut cut);

// The node on operands of other lengths, for which its first result has this shape.
Values copy_with_shape(const Node& node, const Values& operands, const Shape& shape);

}  // namespace gradloom
