#include "backends/cuda/codegen/scalar.h"

#include <cmath>

#include "base/tensor.h"

namespace gradloom::cuda {
namespace {

// In these patterns {0}, {1} and {2} are the arguments. Each function gives null for what it does not define.

const char* pattern_for_any_type(ScalarOp op) {
  switch (op) {
    using enum ScalarOp;
    case kRelu: return "maximum({0}, decltype({0})(0))";
    case kClamp: return "minimum(maximum({0}, {1}), {2})";
    case kMax: return "maximum({0}, {1})";
    case kMin: return "minimum({0}, {1})";
    case kEqual: return "{0} == {1}";
    case kLess: return "{0} < {1}";
    case kLessEqual: return "{0} <= {1}";
    case kAnd: return "{0} & {1}";
    case kOr: return "{0} | {1}";
    case kXor: return "{0} ^ {1}";
    case kConvert: return "{0}";
    default: return nullptr;
  }
}

// {3} is the suffix of the math library's functions, and {4} the prefix of the intrinsics.
const char* pattern_for_floats(ScalarOp op) {
  switch (op) {
    using enum ScalarOp;
    case kExp: return "exp{3}({0})";
    case kExpm1: return "expm1{3}({0})";
    case kLog: return "log{3}({0})";
    case kLog1p: return "log1p{3}({0})";
    case kSqrt: return "sqrt{3}({0})";
    case kSin: return "sin{3}({0})";
    case kCos: return "cos{3}({0})";
    case kTan: return "tan{3}({0})";
    case kAsin: return "asin{3}({0})";
    case kAcos: return "acos{3}({0})";
    case kAtan: return "atan{3}({0})";
    case kSinh: return "sinh{3}({0})";
    case kCosh: return "cosh{3}({0})";
    case kTanh: return "tanh{3}({0})";
    case kAsinh: return "asinh{3}({0})";
    case kAcosh: return "acosh{3}({0})";
    case kAtanh: return "atanh{3}({0})";
    case kErf: return "erf{3}({0})";
    case kSigmoid: return "sigmoid({0})";
    case kFloor: return "floor{3}({0})";
    case kCeil: return "ceil{3}({0})";
    case kRound: return "rint{3}({0})";
    case kNeg: return "-{0}";
    case kAbs: return "fabs{3}({0})";
    case kSign: return "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}";
    case kAdd: return "{0} + {1}";
    case kSub: return "{0} - {1}";
    case kDiv: return "{0} / {1}";
    case kRem: return "fmod{3}({0}, {1})";
    case kPow: return "float_power({0}, {1})";
    // The intrinsic is never contracted with a later sum, so a value is the same in every kernel that computes it.
    case kMul: return "{4}mul_rn({0}, {1})";
    case kGelu: return "{4}mul_rn({0}, normal_cdf({0}))";
    case kGeluTanh: return "{4}mul_rn({0}, gelu_tanh_gate({0}))";
    case kGeluGrad: return "{4}mul_rn({1}, normal_cdf({0}) + {0} * normal_pdf({0}))";
    case kGeluTanhGrad: return "{4}mul_rn({1}, gelu_tanh_slope({0}))";
    default: return nullptr;
  }
}

// {3} is an unsigned type, in which arithmetic wraps round, and {4} the width in bits.
const char* pattern_for_integers(ScalarOp op) {
  switch (op) {
    using enum ScalarOp;
    case kNeg: return "0 - {3}({0})";
    case kAbs: return "{0} > 0 ? {3}({0}) : 0 - {3}({0})";
    case kSign: return "{0} > 0 ? 1 : {0} == 0 ? 0 : -1";
    case kAdd: return "{3}({0}) + {3}({1})";
    case kSub: return "{3}({0}) - {3}({1})";
    case kMul: return "{3}({0}) * {3}({1})";
    case kDiv: return "{1} == 0 ? 0 : is_minus_one({1}) ? 0 - {3}({0}) : {3}({0} / {1})";
    case kRem: return "{1} == 0 || is_minus_one({1}) ? 0 : {0} % {1}";
    case kPow: return "integer_power({0}, {1})";
    case kShiftLeft: return "{3}({1}) < {4} ? {3}({0}) << {1} : 0";
    case kShiftRight: return "{3}({1}) < {4} ? {0} >> {1} : {0} >> ({4} - 1) >> 1";
    case kHash: return "random_bits({0}, {1})";
    case kNot: return "~{0}";
    default: return nullptr;
  }
}

}  // namespace

std::string expression(ScalarOp op, DType operand, DType result, std::vector<std::string> arguments) {
  if (op == ScalarOp::kSelect) return strf("({} ? {} : {})", arguments[0], arguments[1], arguments[2]);
  if (op == ScalarOp::kConvert && operand == result) return arguments[0];
  if (op == ScalarOp::kNot && operand == DType::kBool) return "!" + arguments[0];
  for (std::string& argument : arguments) argument = is_half(operand) ? strf("f32({})", argument) : argument;
  if (op == ScalarOp::kConvert && is_float(operand) && is_integer(result)) {
    return strf("saturate({}, {}, {})", arguments[0], literal(reduction_identity(ScalarOp::kMax, result)),
                literal(reduction_identity(ScalarOp::kMin, result)));
  }

  const char* pattern = is_float(operand) ? pattern_for_floats(op) : pattern_for_integers(op);
  if (pattern == nullptr) pattern = pattern_for_any_type(op);
  check(pattern != nullptr, "the CUDA back end lacks a scalar operation on {}", operand);
  const bool is_wide = size_of(operand) == 8;
  arguments.resize(3);
  arguments.emplace_back(is_float(operand) ? (is_wide ? "" : "f") : (is_wide ? "u64" : "u32"));
  arguments.push_back(is_float(operand) ? (is_wide ? "__d" : "__f") : std::to_string(8 * size_of(operand)));
  const auto packed = fmt::make_format_args(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4]);
  return strf("{}({})", result, format_arguments(pattern, packed));
}

std::string literal(const Tensor& scalar) {
  if (!is_float(scalar.dtype())) return strf("{}({}ull)", scalar.dtype(), static_cast<uint64_t>(to_ints(scalar)[0]));
  const double value = to_doubles(scalar)[0];
  if (std::isfinite(value)) return strf("{}({:#})", scalar.dtype(), value);
  return strf("{}({} * infinity())", scalar.dtype(), std::isnan(value) ? 0 : value > 0 ? 1 : -1);
}

}  // namespace gradloom::cuda
