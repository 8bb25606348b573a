// Counting memory, and saying what fills it.
#pragma once

#include "session/network.h"

namespace gradloom {

StateBytes count_state(const Network& network, Workspace& workspace);

// The largest buffer of a plan, and the node that makes it.
std::string describe_largest(const Graph& lowered, const Plan& plan);
// Why a budget is too small.
std::string describe_shortfall(int64_t budget, const StateBytes& state, int64_t arena_bytes,
                               const std::string& largest);

}  // namespace gradloom
