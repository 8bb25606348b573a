#pragma once

#include "backends/cuda/codegen/sequence.h"

namespace gradloom::cuda {

// Sorts the last axis stably, with NaN the greatest. `order`, of i64, gets the position that each key came from.
// Returns the sorted keys.
Array launch_sort(Sequence& sequence, const Array& keys, bool descending, const Array& order);

}  // namespace gradloom::cuda
