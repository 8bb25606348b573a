#pragma once

#include "base/tensor.h"

namespace gradloom::onnx {

// What a parameter starts as.
struct Distribution {
  enum class Kind : std::uint8_t { kConstant, kUniform, kNormal };

  Kind kind;
  double scale;  // the value, the bound or the deviation

  static Distribution constant(double value) { return {Kind::kConstant, value}; }
  // That of PyTorch's linear layers and convolutions.
  static Distribution for_fan_in(int64_t fan_in);

  Tensor draw(const Type& type, std::uint64_t seed, const std::string& name) const;
};

}  // namespace gradloom::onnx
