#include "ops/elementwise.h"

#include <array>
#include <numbers>

#include "ops/constant.h"
#include "ops/movement.h"

namespace gradloom {
namespace {

using enum ScalarOp;
using N = const Backward&;

Types infer_elementwise(const Signature& n) {
  const ScalarOp op = n.op.scalar;
  const Type& last = n.operands.back();
  for (size_t i = 0; i < n.operands.size(); ++i) {
    const DType expected = op == kSelect && i == 0 ? DType::kBool : last.dtype;
    check(n[i].dtype == expected, "operand {} should hold {}", i, expected);
    check(n[i].shape == last.shape, "the shapes differ");
  }
  DType result = last.dtype;
  if (op == kEqual || op == kLess || op == kLessEqual) result = DType::kBool;
  if (op == kConvert) result = n.attributes[attr::kTo];
  check(scalar_loop(op, last.dtype, result) != nullptr, "it is not defined on {}", last.dtype);
  return {{result, last.shape}};
}

constexpr Op row(ScalarOp op, std::string_view name, int operands, GradientRule gradient,
                 Decomposition decompose = nullptr) {
  return {name, {operands}, infer_elementwise, gradient, decompose, OpKind::kElementwise, op, 0, kEachElement};
}

Values pow_gradient(N n) {
  const Value base = n[0];
  const Value exponent = n[1];
  // The limits at 0, where the formulas give 0 times infinity.
  return {select(equal(exponent, 0), 0, n.dy * exponent * pow(base, exponent - 1)),
          select(equal(base, 0) & (exponent >= 0), 0, n.dy * n.y * log(base))};
}

// `winner` and `loser` are ordered so that the result is `winner` where it is the greater. A tie is shared.
Values extremum_gradient(Value winner, Value loser, Value dy) {
  const Value share = select(equal(winner, loser), 0.5 * dy, dy);
  return {select(winner < loser, 0, share), select(loser < winner, 0, share)};
}

Values clamp_gradient(N n) {
  const Value low = n[1];
  const Value high = n[2];
  // Judged by the result, which the next layer keeps anyway, so that x need not be kept too.
  return {select((n.y <= low) | (n.y >= high), 0, n.dy), select((n.x <= low) & (low < high), n.dy, 0),
          select(n.y >= high, n.dy, 0)};
}

Values rem_gradient(N n) { return {n.dy, -n.dy * round((n[0] - n.y) / n[1])}; }

constexpr double kRootHalf = 1 / std::numbers::sqrt2;
constexpr double kGeluScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

Value normal_cdf(Value x) { return 0.5 + 0.5 * erf(x * kRootHalf); }
Value gelu_tanh_gate(Value x) { return 0.5 + 0.5 * tanh(kGeluScale * (x + kGeluCubic * x * x * x)); }

Values decompose_gelu(const Values& x, const Attributes& /*attributes*/) { return {x[0] * normal_cdf(x[0])}; }
Values decompose_gelu_tanh(const Values& x, const Attributes& /*attributes*/) { return {x[0] * gelu_tanh_gate(x[0])}; }

Values decompose_gelu_grad(const Values& operands, const Attributes& /*attributes*/) {
  const Value x = operands[0];
  return {operands[1] * (normal_cdf(x) + x * exp(-0.5 * x * x) * (kRootHalf * std::numbers::inv_sqrtpi))};
}

Values decompose_gelu_tanh_grad(const Values& operands, const Attributes& /*attributes*/) {
  const Value x = operands[0];
  const Value gate = gelu_tanh_gate(x);
  return {operands[1] * (gate + 2 * kGeluScale * x * gate * (1 - gate) * (1 + 3 * kGeluCubic * x * x))};
}

constexpr std::array<Op, kScalarOpCount> kTable = {
    row(kExp, "exp", 1, [](N n) { return Values{n.dy * n.y}; }),
    row(kExpm1, "expm1", 1, [](N n) { return Values{n.dy * (n.y + 1)}; }),
    row(kLog, "log", 1, [](N n) { return Values{n.dy / n.x}; }),
    row(kLog1p, "log1p", 1, [](N n) { return Values{n.dy / (n.x + 1)}; }),
    row(kSqrt, "sqrt", 1, [](N n) { return Values{n.dy / (2 * n.y)}; }),
    row(kSin, "sin", 1, [](N n) { return Values{n.dy * cos(n.x)}; }),
    row(kCos, "cos", 1, [](N n) { return Values{-n.dy * sin(n.x)}; }),
    row(kTan, "tan", 1, [](N n) { return Values{n.dy * (1 + n.y * n.y)}; }),
    row(kAsin, "asin", 1, [](N n) { return Values{n.dy / sqrt(1 - n.x * n.x)}; }),
    row(kAcos, "acos", 1, [](N n) { return Values{-n.dy / sqrt(1 - n.x * n.x)}; }),
    row(kAtan, "atan", 1, [](N n) { return Values{n.dy / (1 + n.x * n.x)}; }),
    row(kSinh, "sinh", 1, [](N n) { return Values{n.dy * elementwise(kCosh, {n.x})}; }),
    row(kCosh, "cosh", 1, [](N n) { return Values{n.dy * elementwise(kSinh, {n.x})}; }),
    row(kTanh, "tanh", 1, [](N n) { return Values{n.dy * (1 - n.y * n.y)}; }),
    row(kAsinh, "asinh", 1, [](N n) { return Values{n.dy / sqrt(n.x * n.x + 1)}; }),
    row(kAcosh, "acosh", 1, [](N n) { return Values{n.dy / sqrt(n.x * n.x - 1)}; }),
    row(kAtanh, "atanh", 1, [](N n) { return Values{n.dy / (1 - n.x * n.x)}; }),
    row(kErf, "erf", 1, [](N n) { return Values{n.dy * exp(-n.x * n.x) * (2 * std::numbers::inv_sqrtpi)}; }),
    row(kSigmoid, "sigmoid", 1, [](N n) { return Values{n.dy * n.y * (1 - n.y)}; }),
    row(kFloor, "floor", 1, no_gradient),
    row(kCeil, "ceil", 1, no_gradient),
    row(kRound, "round", 1, no_gradient),
    row(
        kGelu, "gelu", 1, [](N n) { return Values{elementwise(kGeluGrad, {n.x, n.dy})}; }, decompose_gelu),
    row(
        kGeluTanh, "gelu_tanh", 1, [](N n) { return Values{elementwise(kGeluTanhGrad, {n.x, n.dy})}; },
        decompose_gelu_tanh),
    row(kGeluGrad, "gelu_grad", 2, nullptr, decompose_gelu_grad),
    row(kGeluTanhGrad, "gelu_tanh_grad", 2, nullptr, decompose_gelu_tanh_grad),
    row(kNeg, "neg", 1, [](N n) { return Values{-n.dy}; }),
    row(kAbs, "abs", 1, [](N n) { return Values{n.dy * sign(n.x)}; }),
    row(kSign, "sign", 1, no_gradient),
    row(kRelu, "relu", 1, [](N n) { return Values{select(n.y <= 0, 0, n.dy)}; }),
    row(kAdd, "add", 2, [](N n) { return Values{n.dy, n.dy}; }),
    row(kSub, "sub", 2, [](N n) { return Values{n.dy, -n.dy}; }),
    row(kMul, "mul", 2, [](N n) { return Values{n.dy * n[1], n.dy * n[0]}; }),
    row(kDiv, "div", 2, [](N n) { return Values{n.dy / n[1], -(n.dy / n[1]) * n.y}; }),
    row(kRem, "rem", 2, rem_gradient),
    row(kPow, "pow", 2, pow_gradient),
    row(kClamp, "clamp", 3, clamp_gradient),
    row(kShiftLeft, "shift_left", 2, no_gradient),
    row(kShiftRight, "shift_right", 2, no_gradient),
    row(kHash, "hash", 2, no_gradient),
    row(kNot, "not", 1, no_gradient),
    row(kAnd, "and", 2, no_gradient),
    row(kOr, "or", 2, no_gradient),
    row(kXor, "xor", 2, no_gradient),
    row(kMax, "max", 2, [](N n) { return extremum_gradient(n[0], n[1], n.dy); }),
    row(kMin, "min", 2, [](N n) { return extremum_gradient(n[1], n[0], n.dy); }),
    row(kEqual, "equal", 2, no_gradient),
    row(kLess, "less", 2, no_gradient),
    row(kLessEqual, "less_equal", 2, no_gradient),
    row(kSelect, "select", 3, [](N n) { return Values{Value(), select(n[0], n.dy, 0), select(n[0], 0, n.dy)}; }),
    row(kConvert, "convert", 1, [](N n) { return Values{convert(n.dy, n.x.dtype())}; }),
};

constexpr bool rows_are_in_order() {
  int index = 0;
  for (const Op& op : kTable) {
    if (static_cast<int>(op.scalar) != index++) return false;
  }
  return true;
}
static_assert(rows_are_in_order());

}  // namespace

std::span<const Op> elementwise_ops() { return kTable; }

Value elementwise(ScalarOp op, std::initializer_list<Operand> operands) {
  Shape shape;
  Value typed;  // the last value: in a select the first is the condition
  for (const Operand& operand : operands) {
    if (operand.is_number) continue;
    typed = operand.value;
    shape = broadcast_shapes(shape, typed.shape());
  }
  Builder& builder = typed.builder();
  Values values;
  for (const Operand& operand : operands) {
    values.push_back(
        broadcast_to(operand.is_number ? scalar(builder, typed.dtype(), operand.number) : operand.value, shape));
  }
  return builder.add(elementwise_op(op), values);
}

Value convert(Value x, DType dtype) {
  return x.dtype() == dtype ? x : x.builder().add(elementwise_op(kConvert), {x}, {{attr::kTo, dtype}});
}

}  // namespace gradloom
