// Fresh values for parameters, as PyTorch's layers draw them by default.
#pragma once

#include "onnx/format/model.h"

namespace gradloom::onnx {

// What a parameter starts as.
struct Distribution {
  enum class Kind : std::uint8_t { kConstant, kUniform, kNormal };

  Kind kind;
  double scale;  // the value, the bound or the deviation

  static Distribution constant(double value) { return {Kind::kConstant, value}; }
  // What PyTorch's linear layers and convolutions start with.
  static Distribution for_fan_in(int64_t fan_in);

  Tensor draw(const Type& type, std::uint64_t seed, const std::string& name) const;
};

// Gives these initializers new tensors, each a function of the seed and its name. Returns those that belong to no
// known layer, and so have no default; they are drawn from a normal distribution of this deviation.
Names reinitialize(Model& model, const Names& names, std::uint64_t seed);
constexpr double kFallbackDeviation = 0.02;

}  // namespace gradloom::onnx
