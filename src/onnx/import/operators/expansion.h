// What every expansion is written with: the table's types, the IR's operators, and a few steps that many share.
#pragma once

#include "onnx/import/operators.h"
#include "ops/ops.h"

namespace gradloom::onnx {

// In at least f32, and at least the type that an attribute names for the arithmetic.
inline Value at_least_as_named(const Context& n, const std::string& attribute, Value x) {
  return n.integer(attribute, 0) == code_of(DType::kF64) ? convert(x, DType::kF64) : at_least_f32(x);
}

// For a formula with fractions in it, where the operator allows integers too.
inline Value as_real(Value x) { return is_float(x.dtype()) ? at_least_f32(x) : convert(x, DType::kF64); }

// One position of an axis, without that axis.
inline Value slice_at(Value x, int64_t axis, int64_t index) {
  const Value part = slice(x, axis, index, index + 1);
  return squeeze(part, {normalize_axis(axis, x.rank())});
}

// The root of a sum of squares. Its gradient at the origin is 0, where that of a plain root is infinite.
inline Value guarded_root(Value squares) {
  const Value is_zero = equal(squares, 0);
  return select(is_zero, 0, sqrt(select(is_zero, 1, squares)));
}

}  // namespace gradloom::onnx
