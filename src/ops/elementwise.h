// Operators that act on each element alone. A node's operands all have one shape; the functions here broadcast
// theirs by NumPy's rule, and turn a number into a constant of the other operands' type.
#pragma once

#include <span>

#include "ir/op.h"

namespace gradloom {

// Indexed by ScalarOp.
std::span<const Op> elementwise_ops();
inline const Op& elementwise_op(ScalarOp op) { return elementwise_ops()[static_cast<size_t>(op)]; }

// A value or a number, so that formulas can be written as they are in print.
struct Operand {
  Operand(Value tensor) : value(tensor), is_number(false) {}  // NOLINT(*-explicit-*)
  Operand(double literal) : number(literal) {}                // NOLINT(*-explicit-*)

  Value value;
  double number = 0;
  bool is_number = true;
};

Value elementwise(ScalarOp op, std::initializer_list<Operand> operands);
Value convert(Value x, DType dtype);
inline Value at_least_f32(Value x) { return is_half(x.dtype()) ? convert(x, DType::kF32) : x; }

inline Value exp(Value x) { return elementwise(ScalarOp::kExp, {x}); }
inline Value expm1(Value x) { return elementwise(ScalarOp::kExpm1, {x}); }
inline Value log(Value x) { return elementwise(ScalarOp::kLog, {x}); }
inline Value log1p(Value x) { return elementwise(ScalarOp::kLog1p, {x}); }
inline Value sqrt(Value x) { return elementwise(ScalarOp::kSqrt, {x}); }
inline Value sin(Value x) { return elementwise(ScalarOp::kSin, {x}); }
inline Value cos(Value x) { return elementwise(ScalarOp::kCos, {x}); }
inline Value tanh(Value x) { return elementwise(ScalarOp::kTanh, {x}); }
inline Value erf(Value x) { return elementwise(ScalarOp::kErf, {x}); }
inline Value sigmoid(Value x) { return elementwise(ScalarOp::kSigmoid, {x}); }
inline Value floor(Value x) { return elementwise(ScalarOp::kFloor, {x}); }
inline Value ceil(Value x) { return elementwise(ScalarOp::kCeil, {x}); }
// Halves go to the even neighbour.
inline Value round(Value x) { return elementwise(ScalarOp::kRound, {x}); }
inline Value abs(Value x) { return elementwise(ScalarOp::kAbs, {x}); }
inline Value sign(Value x) { return elementwise(ScalarOp::kSign, {x}); }
inline Value relu(Value x) { return elementwise(ScalarOp::kRelu, {x}); }
inline Value operator-(Value x) { return elementwise(ScalarOp::kNeg, {x}); }
inline Value operator~(Value x) { return elementwise(ScalarOp::kNot, {x}); }

inline Value operator+(Operand a, Operand b) { return elementwise(ScalarOp::kAdd, {a, b}); }
inline Value operator-(Operand a, Operand b) { return elementwise(ScalarOp::kSub, {a, b}); }
inline Value operator*(Operand a, Operand b) { return elementwise(ScalarOp::kMul, {a, b}); }
inline Value operator/(Operand a, Operand b) { return elementwise(ScalarOp::kDiv, {a, b}); }
// Has the sign of `a`, as in C.
inline Value operator%(Operand a, Operand b) { return elementwise(ScalarOp::kRem, {a, b}); }
inline Value operator&(Operand a, Operand b) { return elementwise(ScalarOp::kAnd, {a, b}); }
inline Value operator|(Operand a, Operand b) { return elementwise(ScalarOp::kOr, {a, b}); }
inline Value pow(Operand a, Operand b) { return elementwise(ScalarOp::kPow, {a, b}); }
inline Value maximum(Operand a, Operand b) { return elementwise(ScalarOp::kMax, {a, b}); }
inline Value minimum(Operand a, Operand b) { return elementwise(ScalarOp::kMin, {a, b}); }

// `==` on values asks whether they are the same value of the graph, so the comparison has a name.
inline Value equal(Operand a, Operand b) { return elementwise(ScalarOp::kEqual, {a, b}); }
inline Value operator<(Operand a, Operand b) { return elementwise(ScalarOp::kLess, {a, b}); }
inline Value operator<=(Operand a, Operand b) { return elementwise(ScalarOp::kLessEqual, {a, b}); }
inline Value operator>(Operand a, Operand b) { return elementwise(ScalarOp::kLess, {b, a}); }
inline Value operator>=(Operand a, Operand b) { return elementwise(ScalarOp::kLessEqual, {b, a}); }
inline Value is_nan(Value x) { return ~equal(x, x); }

inline Value select(Value condition, Operand a, Operand b) { return elementwise(ScalarOp::kSelect, {condition, a, b}); }
// Its gradient is 0 at the bounds.
inline Value clamp(Value x, Operand low, Operand high) { return elementwise(ScalarOp::kClamp, {x, low, high}); }

inline Value square(Value x) { return x * x; }

}  // namespace gradloom
