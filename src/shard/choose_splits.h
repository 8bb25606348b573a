// Tensor parallelism: which parameters to split, and how.
#pragma once

#include "shard/assignment.h"

namespace gradloom {

// An input of a step that the tensor ranks may split.
struct Splittable {
  ValueId input;
  bool is_weight = false;       // and not the optimizer's state, which only follows
  std::optional<int64_t> axis;  // that the user wants split
};

struct ChosenSplit {
  ValueId input;
  Layout layout;
  int turn;  // splits are to be spread in this order
};

// A split of one weight spreads to all that shares its axis: a layer's hidden units, say, with the two matrices around
// them, their gradients and their updates. Each such set is priced by the bytes that ranks exchange at its edges, over
// the work that it saves, and the cheapest are taken first while they pay. In a transformer that gives Megatron's
// layout.
//
// The step is prepared for splitting, and `data` is its assignment along the data axis. A wish that cannot be met is
// left out.
std::vector<ChosenSplit> choose_splits(const Graph& step, const std::vector<Splittable>& inputs, const Assignment& data,
                                       int ranks);

}  // namespace gradloom
