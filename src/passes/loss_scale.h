// The loss scale may be past f16's range, so it stays f32 until an operator has mixed it with data.
#pragma once

#include "ir/graph.h"

namespace gradloom {

// For each value, whether it is the loss scale, as it is or moved, broadcast and scaled by constants and scalars.
Flags scale_values(const Graph& graph);

// Fails, naming the node, if one of those values is a 16-bit float, in the graph or in its regions.
void verify_loss_scale(const Graph& graph);

}  // namespace gradloom
