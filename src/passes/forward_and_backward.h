#pragma once

#include "ir/graph.h"

namespace gradloom {

// A graph's two passes, as graphs that can run at different times. Both start with all of its inputs.
struct Passes {
  Graph forward;   // gives the outputs that are its own, then what is saved
  Graph backward;  // takes what is saved too, and gives the other outputs
};

// The forward pass reads only the first `forward_inputs` inputs. The first `forward_outputs` outputs must need no more.
Passes split_passes(const Graph& graph, int64_t forward_inputs, int64_t forward_outputs);

}  // namespace gradloom
