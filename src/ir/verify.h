#pragma once

#include "ir/graph.h"

namespace gradloom {

// Fails, naming the node, unless in `graph` and its regions every value is defined once and before its uses, every
// node passes its type rule, and nothing in the forward pass or the loss depends on the backward pass or the update.
void verify(const Graph& graph);

}  // namespace gradloom
