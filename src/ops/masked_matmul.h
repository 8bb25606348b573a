#pragma once

#include "ir/op.h"

namespace gradloom {

namespace op {
// (a, b, kept, addend?) {transpose_a, transpose_b}: a matmul of two matrices, in which the rows of a that the vector
// of bools `kept` does not flag are left out. They count as zeros, whatever they meet in b. If a is transposed, they
// are terms of the sums, and b must not be transposed.
extern const Op kMaskedMatmul;
inline constexpr std::array kMaskedMatmulOps = {&kMaskedMatmul};
}  // namespace op

// The matrix x, with zeros in the rows that `kept` does not flag.
Value keep_rows(Value x, Value kept);

}  // namespace gradloom
