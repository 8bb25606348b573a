#pragma once

#include "base/scalar_op.h"

namespace gradloom::cpu {

// The fastest loop for an operation. It is vectorised for the common functions of f32, for what reductions combine and
// for conversions to and from 16-bit floats, and is otherwise the portable one. register_run.h has plain arithmetic.
ScalarLoop vector_loop(ScalarOp op, DType operand, DType result);

}  // namespace gradloom::cpu
