// Stand-ins for the data, so that a model can be planned without any.
#pragma once

#include "network/network.h"

namespace gradloom {

// The mean of an output, for a plan that is given no loss.
Loss assumed_loss(const onnx::Model& model);

// One batch of the shapes that the model declares and its losses need. Tells the user what it assumed.
Arrays assume_data(const Network& network);

// The types of the tensors that the losses read, for such a batch. Fails with all that cannot be imported.
Types assume_output_types(const Network& network);

}  // namespace gradloom
