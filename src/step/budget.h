// Keeping a training step within a memory budget.
#pragma once

#include "step/stepper.h"

namespace gradloom {

// The number of micro-batches that makes such a batch's step fastest, with whatever it must then recompute. Fails, with
// the least budget and what fills it, if nothing fits. `validation` must fit too, and may be empty. Every rank of a
// parallel run tries the first and the largest rank of each stage, so all come to the same.
Fit fit_budget(const Network& network, const TrainOptions& options, const LoadedBatch& loaded,
               const Dataset& validation, const Workspace& workspace);

}  // namespace gradloom
