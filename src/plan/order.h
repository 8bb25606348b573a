#pragma once

#include "ops/views.h"
#include "plan/plan.h"

namespace gradloom {

// The nodes that need a kernel, in the graph's order but for three things:
// - The optimizer's work is done as early as it can be, so that a gradient is freed straight after it is made.
// - A node whose results are larger than its operands waits until they are needed.
// - A state's next value waits for those who read its old one, where it can, so that it can be written in place.
std::vector<const Node*> order_work(const Graph& graph, const std::vector<View>& views, const StateUpdates& updates);

}  // namespace gradloom
