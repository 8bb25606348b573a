#pragma once

#include "gradloom/plan.h"
#include "train/setup.h"

namespace gradloom {

// Compiles the step for the first and the largest rank of every stage, but for the workspace's own, and simulates it at
// this machine's speed. The plan gets the forecast, and the memory and the kernels of the largest of those ranks.
void add_forecast(const Network& network, const Feed& feed, const Dataset& validation, const TrainOptions& options,
                  TrainingSetup& training, Workspace& workspace, TrainingPlan& plan);

}  // namespace gradloom
