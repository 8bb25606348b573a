// Values that depend on nothing.
#pragma once

#include <optional>

#include "ir/op.h"

namespace gradloom {

namespace op {
extern const Op kConstant;  // {value}
extern const Op kIota;      // {shape}: each element's row-major position, as i64
inline constexpr std::array kConstantOps = {&kConstant, &kIota};
}  // namespace op

Value constant(Builder& builder, Tensor value);
Value scalar(Builder& builder, DType dtype, double value);
// A broadcast scalar, which takes no memory once it is fused.
Value full(Builder& builder, const Type& type, double value);
inline Value full_like(Value like, double value) { return full(like.builder(), like.type(), value); }
inline Value zeros_like(Value like) { return full_like(like, 0); }

Value positions(Builder& builder, const Shape& shape);
// Each element's index on one axis, as i64.
Value coordinates(Builder& builder, const Shape& shape, int64_t axis);

// The number that fills `value`, if it is seen to be a uniform constant.
std::optional<double> splat_value(Value value);

}  // namespace gradloom
