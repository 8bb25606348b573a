// 16-bit floats overflow, and lose small terms, so formulas of several steps and long sums are computed in f32.
#pragma once

#include "onnx/import/context.h"
#include "ops/elementwise.h"

namespace gradloom::onnx {

inline Value at_least_f32(Value x) { return is_half(x.dtype()) ? convert(x, DType::kF32) : x; }

// In at least f32, and at least the type that an attribute names for the arithmetic.
inline Value at_least_as_named(const Context& n, const std::string& attribute, Value x) {
  return n.integer(attribute, 0) == code_of(DType::kF64) ? convert(x, DType::kF64) : at_least_f32(x);
}

// For a formula with fractions in it, where the operator allows integers too.
inline Value as_real(Value x) { return is_float(x.dtype()) ? at_least_f32(x) : convert(x, DType::kF64); }

}  // namespace gradloom::onnx
