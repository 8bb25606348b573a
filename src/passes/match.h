// What several passes need to look through the operators that only move elements.
#pragma once

#include "ops/movement.h"

namespace gradloom {

// A view, a pad or a concatenation.
bool only_moves(const Node& node);

// The 16-bit floats that x is converted from, or else x.
Value before_widening(Value x);
Value before_reshapes(Value x);
// Looks only through the reshapes that leave the last two axes as they are.
Value before_batch_reshapes(Value x);

// transpose(x, permutation), but merged into x's producer if that is a transpose or a broadcast.
Value permuted(Value x, const Ints& permutation);

// The ascending positions in `list` of the items that are among `items`.
Ints positions_in(const Ints& list, const Ints& items);
// Each item replaced by the number of smaller ones: the permutation that is left when some axes are dropped.
Ints ranks_of(const Ints& items);

}  // namespace gradloom
