// Saying what fills the memory.
#pragma once

#include "program/workspace.h"

namespace gradloom {

// The largest buffer of a plan, and the node that makes it.
std::string describe_largest(const Plan& plan);
// Why a budget is too small.
std::string describe_shortfall(int64_t budget, const StateBytes& state, int64_t arena_bytes,
                               const std::string& largest);

}  // namespace gradloom
