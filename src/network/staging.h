// Placing a network's layers in the stages of a pipeline.
#pragma once

#include "network/network.h"
#include "ranks/arrangement.h"

namespace gradloom {

// What each input of the graph is. The first so many are the batch's arrays.
InputKinds kinds_of(const Forward& forward, size_t arrays);

// A weight that several stages read becomes an input for each.
void place_in_stages(Forward& forward, const Arrangement& arrangement);

}  // namespace gradloom
