// Keeping a training step within a memory budget.
#pragma once

#include "session/stepper.h"

namespace gradloom {

struct Fit {
  int64_t parts;
  StateBytes state;
};

// The number of micro-batches that makes such a batch's step fastest, with whatever it must then recompute. Fails, with
// the least budget and what fills it, if nothing fits. `validation` must fit too, and may be empty.
Fit fit_budget(const Network& network, const TrainOptions& options, const LoadedBatch& loaded,
               const Dataset& validation, const Arrays& state);

}  // namespace gradloom
