#pragma once

#include "ir/graph.h"

namespace gradloom::test {

// A graph of f32 inputs and outputs that depends on the seed alone. On inputs from -1 to 1 it is well conditioned.
// Its values have about `elements` elements at most.
Graph random_graph(unsigned seed, int64_t elements);

}  // namespace gradloom::test
