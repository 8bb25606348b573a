// Fresh values for parameters, as PyTorch's layers draw them by default.
#pragma once

#include "onnx/model.h"

namespace gradloom::onnx {

// Gives these initializers new tensors, each a function of the seed and its name. Returns those that belong to no
// known layer, and so have no default; they are drawn from a normal distribution of this deviation.
Names reinitialize(Model& model, const Names& names, std::uint64_t seed);
constexpr double kFallbackDeviation = 0.02;

}  // namespace gradloom::onnx
