#pragma once

#include "ir/op.h"

namespace gradloom {

namespace op {
// (a, b, addend?) {transpose_a, transpose_b}: products over the last two axes. The axes before those are the same in
// both. The addend is a vector that is added to each row, or has the type of the result.
extern const Op kMatmul;
inline constexpr std::array kMatmulOps = {&kMatmul};
}  // namespace op

Value product(Value a, bool transpose_a, Value b, bool transpose_b);
// NumPy's matmul: vectors are promoted, and leading axes broadcast.
Value matmul(Value a, Value b);

}  // namespace gradloom
