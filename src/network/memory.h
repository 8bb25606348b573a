// Counting memory.
#pragma once

#include "gradloom/plan.h"
#include "network/network.h"

namespace gradloom {

// Of that rank, or of the workspace's own.
StateBytes count_state(const Network& network, Workspace& workspace, std::optional<Position> position = {});
// With the workspace's arena.
TrainingPlan::Memory count_memory(const Network& network, Workspace& workspace, const Position& position,
                                  std::optional<int64_t> budget);

}  // namespace gradloom
