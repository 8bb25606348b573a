// The operations that act on each element alone. They are named here, below both the IR and the kernels, because a
// fused kernel is a list of them.
#pragma once

#include "base/dtype.h"

namespace gradloom {

// clang-format off
enum class ScalarOp : std::uint8_t {
  // Floats.
  kExp, kExpm1, kLog, kLog1p, kSqrt, kSin, kCos, kTan, kAsin, kAcos, kAtan, kSinh, kCosh, kTanh, kAsinh, kAcosh, kAtanh,
  kErf, kSigmoid, kFloor, kCeil, kRound, kGelu, kGeluTanh, kGeluGrad, kGeluTanhGrad,
  // Floats and integers. Integers wrap round, divide towards zero, and give 0 when divided by 0.
  kNeg, kAbs, kSign, kRelu, kAdd, kSub, kMul, kDiv, kRem, kPow, kClamp,
  // Integers.
  kShiftLeft, kShiftRight, kHash,
  // Integers and bools.
  kNot, kAnd, kOr, kXor,
  // Any type. NaN wins a maximum and a minimum.
  kMax, kMin, kEqual, kLess, kLessEqual, kSelect, kConvert,
};
// clang-format on
constexpr int kScalarOpCount = static_cast<int>(ScalarOp::kConvert) + 1;

// result[i] = op(a[i], b[i], c[i]) for i in [0, count). The result may be the same memory as an operand of its width.
using ScalarLoop = void (*)(void* result, const void* a, const void* b, const void* c, int64_t count);

// The portable loop, which defines what `op` means. `operand` is the type of the last operand. Null if `op` is not
// defined on that type.
ScalarLoop scalar_loop(ScalarOp op, DType operand, DType result);

// What a reduction by `op` (add, mul, max or min) gives for no elements.
Tensor reduction_identity(ScalarOp op, DType dtype);

}  // namespace gradloom
