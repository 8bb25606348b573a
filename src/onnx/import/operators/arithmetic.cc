// Arithmetic, comparison, logic and conversion, element by element.
#include <cmath>

#include "onnx/format/torch_call.h"
#include "onnx/import/operators/expansion.h"
#include "onnx/import/operators/levels.h"

namespace gradloom::onnx {
namespace {

using enum ScalarOp;

template <ScalarOp Op>
Results unary(Context& n) {
  return elementwise(Op, {n[0]});
}

template <ScalarOp Op>
Results binary(Context& n) {
  return elementwise(Op, {n[0], n[1]});
}

Value fold(ScalarOp op, const Values& terms) {
  Value result = terms[0];
  for (const Value term : sublist(terms, 1)) result = elementwise(op, {result, term});
  return result;
}

Results mean(Context& n) {
  Values terms = n.inputs();
  for (Value& term : terms) term = at_least_f32(term);
  return convert(fold(kAdd, terms) / static_cast<double>(terms.size()), n[0].dtype());
}

Results reciprocal(Context& n) {
  check(is_float(n[0].dtype()), "expected floats, found {}", n[0].type());
  return 1 / n[0];
}

Results mod(Context& n) {
  const Value divisor = n[1];
  const Value remainder = n[0] % divisor;
  if (n.flag("fmod") || is_unsigned(divisor.dtype())) return remainder;
  const Value has_other_sign = ((remainder < 0) & (divisor > 0)) | ((remainder > 0) & (divisor < 0));
  const Value result = select(has_other_sign, remainder + divisor, remainder);
  if (!is_float(divisor.dtype())) return result;
  // A zero has the divisor's sign too.
  const Value fixed = stop_gradient(remainder);
  const Value negative_zero = -(fixed - remainder);
  const Value zero = select(divisor < 0, negative_zero, remainder - fixed);
  return select(equal(remainder, 0), zero, result);
}

// The type that the power is computed in, where the exponent's may differ from the base's.
DType power_type(DType base, DType exponent) {
  if (base == exponent) return base;
  if (!is_float(base)) return is_float(exponent) ? DType::kF64 : DType::kI64;
  return base == DType::kF64 || exponent == DType::kF64 ? DType::kF64 : DType::kF32;
}

Results power(Context& n) {
  const DType dtype = power_type(n[0].dtype(), n[1].dtype());
  const Value base = convert(n[0], dtype);
  return convert(pow(base, convert(n[1], dtype)), n[0].dtype());
}

// As PyTorch's clamp: at the bound, the whole gradient goes to x.
template <ScalarOp Op>
Value bounded(Value x, Value bound) {
  const Shape shape = broadcast_shapes(x.shape(), bound.shape());
  x = broadcast_to(x, shape);
  bound = broadcast_to(bound, shape);
  const Value result = select(Op == kMax ? x < bound : bound < x, bound, x);
  return bound.is(op::kBroadcast) && bound.operand(0).is(op::kConstant) ? result : select(is_nan(bound), bound, result);
}

bool is_clamp(const TorchCall& call) { return call.is({"clamp", "clamp_min", "clamp_max", "clip"}); }

template <ScalarOp Op>
Results extremum(Context& n) {
  const bool bounds = n.items().size() == 2 && is_float(n[0].dtype()) && is_clamp(torch_call(n.node()));
  return bounds ? bounded<Op>(n[0], n[1]) : fold(Op, n.inputs());
}

// PyTorch's hardtanh and relu6 pass no gradient at a bound, and its clamp does. All three become a Clip.
Results clip(Context& n) {
  const auto bound = [&](size_t input, const char* attribute, double none) -> Operand {
    if (n.has(input)) return reshape(n[input], {});
    return n.number(attribute, none);
  };
  const auto known = [&](size_t input, const char* attribute, double none) {
    return !n.has(input)             ? n.number(attribute, none)
           : n.is_constant(n[input]) ? to_doubles(n.evaluate(n[input])).at(0)
                                     : NAN;
  };
  const double low = known(1, "min", -INFINITY);
  const double high = known(2, "max", INFINITY);
  const TorchCall call = torch_call(n.node());
  const bool passes =
      call.function.empty() ? low != 0 || high != 6 : !call.function.starts_with("hard") && !call.is({"relu6", "relu"});
  if (!passes || !is_float(n[0].dtype())) {
    const Operand least = bound(1, "min", -INFINITY);
    return clamp(n[0], least, bound(2, "max", INFINITY));
  }
  const auto value = [&](size_t input, double number) {
    return std::isnan(number) && n.has(input) ? reshape(n[input], {}) : scalar(n.builder(), n[0].dtype(), number);
  };
  const Value above = low == -INFINITY ? n[0] : bounded<kMax>(n[0], value(1, low));
  return high == INFINITY ? above : bounded<kMin>(above, value(2, high));
}

Results is_inf(Context& n) {
  const Value x = n[0];
  check(is_float(x.dtype()), "expected floats, found {}", x.type());
  Value found = full(n.builder(), {DType::kBool, x.shape()}, 0);
  if (n.flag("detect_negative", true)) found = found | equal(x, -INFINITY);
  if (n.flag("detect_positive", true)) found = found | equal(x, INFINITY);
  return found;
}

Results bit_shift(Context& n) {
  const std::string direction = n.text("direction");
  check(direction == "LEFT" || direction == "RIGHT", "its direction is '{}', expected LEFT or RIGHT", direction);
  return elementwise(direction == "LEFT" ? kShiftLeft : kShiftRight, {n[0], n[1]});
}

Results cast(const Context& n, DType dtype) {
  n.disregard({"round_mode", "saturate"});  // which are for 8-bit floats
  return convert_levels(n[0], dtype);
}

constexpr std::string_view kCastLimits = "strings, and types of fewer than 8 bits or 8-bit floats";

}  // namespace

Operators arithmetic_operators() {
  return {
      {"Abs", unary<kAbs>},
      {"Acos", unary<kAcos>},
      {"Acosh", unary<kAcosh>},
      {"Add", binary<kAdd>},
      {"And", binary<kAnd>},
      {"Asin", unary<kAsin>},
      {"Asinh", unary<kAsinh>},
      {"Atan", unary<kAtan>},
      {"Atanh", unary<kAtanh>},
      {"BitShift", bit_shift},
      {"BitwiseAnd", binary<kAnd>},
      {"BitwiseNot", unary<kNot>},
      {"BitwiseOr", binary<kOr>},
      {"BitwiseXor", binary<kXor>},
      {"Cast", [](Context& n) { return cast(n, dtype_from_code(n.integer("to"))); }, {}, kCastLimits},
      {"CastLike", [](Context& n) { return cast(n, n[1].dtype()); }, {1}, kCastLimits},
      {"Ceil", unary<kCeil>},
      {"Clip", clip, {1, 2}},
      {"Cos", unary<kCos>},
      {"Cosh", unary<kCosh>},
      {"Div", binary<kDiv>},
      {"Equal", binary<kEqual>, {0, 1}, "strings"},
      // No opset has it, but tf2onnx writes it for Keras's GELU.
      {"Erfc", [](Context& n) -> Results { return 1 - erf(n[0]); }},
      {"Erf", [](Context& n) -> Results { return convert(erf(as_real(n[0])), n[0].dtype()); }},
      {"Exp", unary<kExp>},
      {"Expm1", unary<kExpm1>},
      {"Floor", unary<kFloor>},
      {"Greater", [](Context& n) -> Results { return n[0] > n[1]; }, {0, 1}},
      {"GreaterOrEqual", [](Context& n) -> Results { return n[0] >= n[1]; }, {0, 1}},
      {"IsInf", is_inf, {0}},
      {"IsNaN", [](Context& n) -> Results { return is_nan(n[0]); }, {0}},
      {"Less", binary<kLess>, {0, 1}},
      {"LessOrEqual", binary<kLessEqual>, {0, 1}},
      {"Log", unary<kLog>},
      {"Log1p", unary<kLog1p>},
      {"Max", extremum<kMax>},
      {"Mean", mean},
      {"Min", extremum<kMin>},
      {"Mod", mod, {1}},
      {"Mul", binary<kMul>},
      {"Neg", unary<kNeg>},
      {"Not", unary<kNot>},
      {"Or", binary<kOr>},
      {"Pow", power, {1}},
      {"Reciprocal", reciprocal},
      {"Round", unary<kRound>},
      {"Sign", unary<kSign>},
      {"Sin", unary<kSin>},
      {"Sinh", unary<kSinh>},
      {"Sqrt", unary<kSqrt>},
      {"Sub", binary<kSub>},
      {"Sum", [](Context& n) -> Results { return fold(kAdd, n.inputs()); }},
      {"Tan", unary<kTan>},
      {"Where", [](Context& n) -> Results { return select(n[0], n[1], n[2]); }},
      {"Xor", binary<kXor>},
  };
}

}  // namespace gradloom::onnx
