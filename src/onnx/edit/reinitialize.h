// Fresh values for parameters, as PyTorch's layers draw them by default.
#pragma once

#include "onnx/format/model.h"

namespace gradloom::onnx {

// Gives these initializers new tensors, each a function of the seed and its name. Returns those that belong to no
// known layer, and so have no default; they are drawn from a normal distribution of this deviation.
Names reinitialize(Model& model, const Names& names, std::uint64_t seed);
constexpr double kFallbackDeviation = 0.02;

// An f32 weight [outputs, inputs...] as a linear layer or a convolution starts with.
Tensor fresh_layer_weight(const std::string& name, const Shape& shape, std::uint64_t seed);

}  // namespace gradloom::onnx
