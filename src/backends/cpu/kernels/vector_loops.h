#pragma once

#include "base/scalar_op.h"

namespace gradloom::cpu {

// The fastest loop for an operation: vectorised for the common ones on f32 and bool and for conversions to and from
// 16-bit floats, and otherwise the portable one.
// Bit i of `uniform` promises that all of operand i's elements are equal, so that they need not all be read.
ScalarLoop vector_loop(ScalarOp op, DType operand, DType result, unsigned uniform = 0);

// Two operations on f32 in one pass, rounded as two passes would be: `second(first(a, b), c)`, or if `reversed`,
// `second(c, first(a, b))`. Null for the pairs that have no such loop.
ScalarLoop chained_loop(ScalarOp first, ScalarOp second, bool reversed, unsigned uniform = 0);

}  // namespace gradloom::cpu
