// Deciding how the ranks of a parallel run share a step.
#pragma once

#include "gradloom/train.h"
#include "network/network.h"
#include "ranks/arrangement.h"

namespace gradloom {

// Chooses the stages and the splits by tracing the step for such a batch. Fails if the layout does not fit the model.
Arrangement arrange(const Network& network, const TrainOptions& options, const Batch& batch,
                    const Workspace& workspace);

// The part of that which chooses how the tensor ranks split the parameters.
void choose_tensor_splits(const Network& network, const TrainOptions& options, const Batch& batch,
                          const Workspace& workspace, Arrangement& arrangement);

}  // namespace gradloom
