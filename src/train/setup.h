// All that comes before the first step of training.
#pragma once

#include "step/stepper.h"

namespace gradloom {

// Fails with a UsageError on options that are wrong whatever the files hold.
void check_options(const TrainOptions& options);

// Everything is compiled first, so that what can be refused is refused before any work.
struct TrainingSetup {
  TrainingSetup(const Network& network, const Feed& feed, const Dataset& validation, const TrainOptions& options,
                Workspace& workspace);

  LoadedBatch first_batch(const Feed& feed);

  data::BatchOrder order;
  int64_t steps;
  Stepper stepper;
  double flops = 0;  // of the first step
};

}  // namespace gradloom
