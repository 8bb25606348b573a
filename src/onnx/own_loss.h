// A model that computes its own loss ends by reducing over the batch. Its terms before that can be split and joined.
#pragma once

#include "onnx/model.h"

namespace gradloom::onnx {

struct OwnLoss {
  enum class Reduction : std::uint8_t { kUnknown, kMean, kSum };

  Reduction reduction = Reduction::kUnknown;
  // The terms, or the loss itself if the reduction is unknown. Then, if a mean is not over all the terms alike, what
  // each adds to its divisor.
  Names tensors;
};

// Finds what the tensor `loss` is a mean or a sum of. It may add nodes to the model.
OwnLoss peel_reduction(Model& model, const std::string& loss);

}  // namespace gradloom::onnx
