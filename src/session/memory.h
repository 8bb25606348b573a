// Counting memory, and saying what fills it.
#pragma once

#include "gradloom/plan.h"
#include "session/network.h"

namespace gradloom {

// Of that rank, or of the workspace's own.
StateBytes count_state(const Network& network, Workspace& workspace, std::optional<Position> position = {});
// With the workspace's arena.
TrainingPlan::Memory count_memory(const Network& network, Workspace& workspace, const Position& position,
                                  std::optional<int64_t> budget);

// The largest buffer of a plan, and the node that makes it.
std::string describe_largest(const Graph& lowered, const Plan& plan);
// Why a budget is too small.
std::string describe_shortfall(int64_t budget, const StateBytes& state, int64_t arena_bytes,
                               const std::string& largest);

}  // namespace gradloom
