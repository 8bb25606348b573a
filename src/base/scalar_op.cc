#include "base/scalar_op.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/random.h"
#include "base/tensor.h"

namespace gradloom {
namespace {

using std::uint64_t;

// The loop that applies `F`, a function of one to three Arithmetic<T>, and stores each value as an R.
template <class T, class R = T, class F>
ScalarLoop loop(F /*function*/) {
  return [](void* result, const void* a, const void* b, const void* c, int64_t count) {
    using A = Arithmetic<T>;
    for (int64_t i = 0; i < count; ++i) {
      const auto at = [i](const void* operand) { return static_cast<A>(static_cast<const T*>(operand)[i]); };
      const auto store = [&](auto value) { static_cast<R*>(result)[i] = R(static_cast<Arithmetic<R>>(value)); };
      if constexpr (std::is_invocable_v<F, A>) {
        store(F{}(at(a)));
      } else if constexpr (std::is_invocable_v<F, A, A>) {
        store(F{}(at(a), at(b)));
      } else {
        store(F{}(at(a), at(b), at(c)));
      }
    }
  };
}

// Unlike std::max and std::min, these pass on a NaN from either side.
template <class A>
A maximum(A a, A b) {
  return a > b || std::isnan(a) ? a : b;
}
template <class A>
A minimum(A a, A b) {
  return a < b || std::isnan(a) ? a : b;
}

double normal_cdf(double x) { return 0.5 * std::erfc(-x / std::numbers::sqrt2); }
double normal_pdf(double x) { return std::exp(-0.5 * x * x) * std::numbers::inv_sqrtpi / std::numbers::sqrt2; }

constexpr double kGeluScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;
double gelu_tanh_gate(double x) { return 0.5 + 0.5 * std::tanh(kGeluScale * (x + kGeluCubic * x * x * x)); }
double gelu_tanh_slope(double x) {
  const double gate = gelu_tanh_gate(x);
  return gate + 2 * x * gate * (1 - gate) * kGeluScale * (1 + 3 * kGeluCubic * x * x);
}

template <class T>
ScalarLoop float_loop(ScalarOp op) {
  using A = Arithmetic<T>;
  switch (op) {
    using enum ScalarOp;
    case kExp: return loop<T>([](A x) { return std::exp(x); });
    case kExpm1: return loop<T>([](A x) { return std::expm1(x); });
    case kLog: return loop<T>([](A x) { return std::log(x); });
    case kLog1p: return loop<T>([](A x) { return std::log1p(x); });
    case kSqrt: return loop<T>([](A x) { return std::sqrt(x); });
    case kSin: return loop<T>([](A x) { return std::sin(x); });
    case kCos: return loop<T>([](A x) { return std::cos(x); });
    case kTan: return loop<T>([](A x) { return std::tan(x); });
    case kAsin: return loop<T>([](A x) { return std::asin(x); });
    case kAcos: return loop<T>([](A x) { return std::acos(x); });
    case kAtan: return loop<T>([](A x) { return std::atan(x); });
    case kSinh: return loop<T>([](A x) { return std::sinh(x); });
    case kCosh: return loop<T>([](A x) { return std::cosh(x); });
    case kTanh: return loop<T>([](A x) { return std::tanh(x); });
    case kAsinh: return loop<T>([](A x) { return std::asinh(x); });
    case kAcosh: return loop<T>([](A x) { return std::acosh(x); });
    case kAtanh: return loop<T>([](A x) { return std::atanh(x); });
    case kErf: return loop<T>([](A x) { return std::erf(x); });
    case kSigmoid: return loop<T>([](A x) { return 1 / (1 + std::exp(-x)); });
    case kFloor: return loop<T>([](A x) { return std::floor(x); });
    case kCeil: return loop<T>([](A x) { return std::ceil(x); });
    case kRound: return loop<T>([](A x) { return std::nearbyint(x); });
    case kGelu: return loop<T>([](A x) { return x * normal_cdf(x); });
    case kGeluTanh: return loop<T>([](A x) { return x * gelu_tanh_gate(x); });
    case kGeluGrad: return loop<T>([](A x, A dy) { return dy * (normal_cdf(x) + x * normal_pdf(x)); });
    case kGeluTanhGrad: return loop<T>([](A x, A dy) { return dy * gelu_tanh_slope(x); });
    case kNeg: return loop<T>([](A x) { return -x; });
    case kAbs: return loop<T>([](A x) { return std::abs(x); });
    case kSign: return loop<T>([](A x) { return x > 0 ? 1 : x < 0 ? -1 : x; });
    case kAdd: return loop<T>([](A a, A b) { return a + b; });
    case kSub: return loop<T>([](A a, A b) { return a - b; });
    case kMul: return loop<T>([](A a, A b) { return a * b; });
    case kDiv: return loop<T>([](A a, A b) { return a / b; });
    case kRem: return loop<T>([](A a, A b) { return std::fmod(a, b); });
    case kPow: return loop<T>([](A a, A b) { return std::pow(a, b); });
    default: return nullptr;
  }
}

// Unsigned arithmetic wraps round where signed arithmetic would be undefined.
template <class T>
uint64_t bits(T x) {
  return static_cast<uint64_t>(x);
}

template <class T>
bool is_minus_one(T x) {
  return std::is_signed_v<T> && x == static_cast<T>(-1);
}

template <class T>
uint64_t integer_power(T base, T exponent) {
  if (exponent < T{0} && base != 1 && !is_minus_one(base)) return 0;
  uint64_t power = 1;
  for (uint64_t square = bits(base), rest = bits(exponent); rest != 0; square *= square, rest >>= 1) {
    if ((rest & 1) != 0) power *= square;
  }
  return power;
}

template <class T>
ScalarLoop integer_loop(ScalarOp op) {
  constexpr uint64_t kWidth = 8 * sizeof(T);
  switch (op) {
    using enum ScalarOp;
    case kNeg: return loop<T>([](T x) { return -bits(x); });
    case kAbs: return loop<T>([](T x) { return x < T{0} ? -bits(x) : bits(x); });
    case kSign: return loop<T>([](T x) { return int{x > 0} - int{x < T{0}}; });
    case kAdd: return loop<T>([](T a, T b) { return bits(a) + bits(b); });
    case kSub: return loop<T>([](T a, T b) { return bits(a) - bits(b); });
    case kMul: return loop<T>([](T a, T b) { return bits(a) * bits(b); });
    case kDiv: return loop<T>([](T a, T b) { return b == 0 ? 0 : is_minus_one(b) ? -bits(a) : bits(a / b); });
    case kRem: return loop<T>([](T a, T b) { return b == 0 || is_minus_one(b) ? 0 : a % b; });
    case kPow: return loop<T>([](T a, T b) { return integer_power(a, b); });
    case kShiftLeft: return loop<T>([](T a, T b) { return bits(b) < kWidth ? bits(a) << b : 0; });
    case kShiftRight: return loop<T>([](T a, T b) { return bits(b) < kWidth ? a >> b : a >> (kWidth - 1) >> 1; });
    case kHash: return loop<T>([](T key, T counter) { return random_bits(bits(key), bits(counter)); });
    case kNot: return loop<T>([](T x) { return ~x; });
    case kAnd: return loop<T>([](T a, T b) { return a & b; });
    case kOr: return loop<T>([](T a, T b) { return a | b; });
    case kXor: return loop<T>([](T a, T b) { return a ^ b; });
    default: return nullptr;
  }
}

template <class T>
ScalarLoop number_loop(ScalarOp op) {
  using A = Arithmetic<T>;
  if (op == ScalarOp::kRelu) return loop<T>([](A x) { return maximum(x, A{0}); });
  if (op == ScalarOp::kClamp) return loop<T>([](A x, A low, A high) { return minimum(maximum(x, low), high); });
  if constexpr (std::is_integral_v<T>) {
    return integer_loop<T>(op);
  } else {
    return float_loop<T>(op);
  }
}

ScalarLoop bool_loop(ScalarOp op) {
  if (op == ScalarOp::kNot) return loop<std::uint8_t>([](std::uint8_t x) { return x ^ 1; });
  const bool is_bitwise = op == ScalarOp::kAnd || op == ScalarOp::kOr || op == ScalarOp::kXor;
  return is_bitwise ? integer_loop<std::uint8_t>(op) : nullptr;
}

template <class T>
void select_loop(void* result, const void* condition, const void* a, const void* b, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(result)[i] = static_cast<const T*>(static_cast<const bool*>(condition)[i] ? a : b)[i];
  }
}

template <class From, class To>
void convert_loop(void* result, const void* x, const void* /*b*/, const void* /*c*/, int64_t count) {
  if constexpr (std::is_same_v<From, To>) {
    std::copy_n(static_cast<const From*>(x), count, static_cast<To*>(result));
    return;
  }
  for (int64_t i = 0; i < count; ++i) static_cast<To*>(result)[i] = convert_element<To>(static_cast<const From*>(x)[i]);
}

}  // namespace

ScalarLoop scalar_loop(ScalarOp op, DType operand, DType result) {
  return visit_dtype(operand, [&]<class T>() -> ScalarLoop {
    using A = Arithmetic<T>;
    switch (op) {
      using enum ScalarOp;
      case kMax: return loop<T>([](A a, A b) { return maximum(a, b); });
      case kMin: return loop<T>([](A a, A b) { return minimum(a, b); });
      case kEqual: return loop<T, bool>([](A a, A b) { return a == b; });
      case kLess: return loop<T, bool>([](A a, A b) { return a < b; });
      case kLessEqual: return loop<T, bool>([](A a, A b) { return a <= b; });
      case kSelect: return select_loop<T>;
      case kConvert: return visit_dtype(result, []<class To>() -> ScalarLoop { return convert_loop<T, To>; });
      default: break;
    }
    if constexpr (std::is_same_v<T, bool>) {
      return bool_loop(op);
    } else {
      return number_loop<T>(op);
    }
  });
}

Tensor reduction_identity(ScalarOp op, DType dtype) {
  const Type scalar = {dtype, {}};
  if (op == ScalarOp::kAdd) return filled(scalar, 0);
  if (op == ScalarOp::kMul) return filled(scalar, 1);
  if (dtype == DType::kBool) return filled(scalar, op == ScalarOp::kMin ? 1 : 0);
  return filled(scalar, op == ScalarOp::kMin ? INFINITY : -INFINITY);  // which saturates an integer
}

}  // namespace gradloom
