#pragma once

#include "ops/views.h"
#include "plan/plan.h"

namespace gradloom {

// The nodes that need a kernel, in the graph's order but for three things:
// - The optimizer's work is done as early as it can be, so that a gradient is freed straight after it is made.
// - A node whose results are larger than its operands waits until they are needed.
// - A state's next value waits for those who read its old one, where it can, so that it can be written in place.
// All that holds within a phase, and the phases follow each other.
std::vector<const Node*> order_work(const Graph& graph, const std::vector<View>& views, const StateUpdates& updates,
                                    const std::vector<int>& phases);

// For each node, its placement, or the phase of a reader if that is earlier. All are below `count`.
std::vector<int> find_phases(const Graph& graph, int count);

}  // namespace gradloom
