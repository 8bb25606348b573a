#include "backends/cpu/kernels/vector_loops.h"

#include <cstring>
#include <numbers>

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/vector_loops.cc"
#include "backends/cpu/kernels/vector_ops-inl.h"
// After the line above, which makes this file read again for each target.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vec polynomial(Vec x, std::initializer_list<float> from_highest) {
  Vec sum = splat(*from_highest.begin());
  for (const float* next = from_highest.begin() + 1; next != from_highest.end(); ++next) {
    sum = hn::MulAdd(sum, x, splat(*next));
  }
  return sum;
}

// erfc(z) / exp(-z^2) for z >= 0. A minimax fit, within 6e-8 of itself for as long as erfc is a normal float.
HWY_INLINE Vec scaled_erfc(Vec z) {
  const Vec t = hn::Div(splat(1), hn::MulAdd(z, splat(0.4F), splat(1)));
  return hn::Mul(t, polynomial(t, {0.039835904F, -0.13333909F, 0.0693591F, 0.104957856F, 0.067818865F, 0.19857205F,
                                   0.20053612F, 0.22663663F, 0.22562261F}));
}

HWY_INLINE Vec erf(Vec x) {
  const Vec square = hn::Mul(x, x);
  const Vec near_zero = hn::Mul(
      x, polynomial(square, {-0.00067494076F, 0.005114333F, -0.026834618F, 0.11283377F, -0.3761262F, 1.1283791F}));
  const Vec far = hn::NegMulAdd(scaled_erfc(hn::Abs(x)), exp_nonpositive(hn::Neg(square)), splat(1));
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.75F)), near_zero, hn::CopySign(far, x));
}

HWY_INLINE Vec gaussian(Vec x) { return exp_nonpositive(hn::Mul(hn::Mul(x, splat(-0.5F)), x)); }

HWY_INLINE Vec normal_cdf(Vec x, Vec gaussian_of_x) {
  const Vec z = hn::Mul(hn::Abs(x), splat(1 / std::numbers::sqrt2_v<float>));
  const Vec tail = hn::Mul(hn::Mul(gaussian_of_x, splat(0.5F)), scaled_erfc(z));
  return hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail));
}

HWY_INLINE Vec sigmoid(Vec x) {
  const Vec small = exp_nonpositive(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), small, splat(1)), hn::Add(small, splat(1)));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), and 2u is x (kGeluLinear + kGeluCubic x^2).
constexpr auto kGeluLinear = static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
constexpr float kGeluCubic = kGeluLinear * 0.044715F;
HWY_INLINE Vec gelu_tanh_gate(Vec x) {
  return sigmoid(hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat(kGeluCubic), splat(kGeluLinear))));
}

// Highway leaves these undefined outside the positive finite numbers.
HWY_INLINE Vec log(Vec x) {
  const Vec special = hn::IfThenElse(hn::Eq(x, splat(0)), splat(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(hn::And(hn::Gt(x, splat(0)), hn::IsFinite(x)), hn::Log(Floats(), x), special);
}

using enum ScalarOp;

template <ScalarOp kOp>
HWY_INLINE Vec compute(Vec a, Vec b) {
  // clang-format off
  if constexpr (kOp == kExp) return exp(a);
  if constexpr (kOp == kLog) return log(a);
  if constexpr (kOp == kTanh) return hn::IfThenElse(hn::IsNaN(a), a, hn::Tanh(Floats(), a));
  if constexpr (kOp == kErf) return erf(a);
  if constexpr (kOp == kSigmoid) return sigmoid(a);
  if constexpr (kOp == kGelu) return hn::Mul(a, normal_cdf(a, gaussian(a)));
  if constexpr (kOp == kGeluTanh) return hn::Mul(a, gelu_tanh_gate(a));
  if constexpr (kOp == kRound) return hn::CopySign(hn::Round(a), a);  // SSE2 would turn -0 into 0
  if constexpr (kOp == kAdd) return hn::Add(a, b);
  if constexpr (kOp == kMul) return hn::Mul(a, b);
  if constexpr (kOp == kMax) return maximum(a, b);
  if constexpr (kOp == kMin) return minimum(a, b);
  // clang-format on
  if constexpr (kOp == kGeluGrad) {
    const Vec x = a, bell = gaussian(x);
    const Vec density = hn::Mul(bell, splat(std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>));
    return hn::Mul(b, hn::MulAdd(x, density, normal_cdf(x, bell)));
  }
  if constexpr (kOp == kGeluTanhGrad) {
    const Vec x = a, gate = gelu_tanh_gate(x);
    const Vec inner_slope = hn::MulAdd(hn::Mul(x, x), splat(3 * kGeluCubic), splat(kGeluLinear));
    return hn::Mul(b, hn::MulAdd(hn::Mul(x, hn::NegMulAdd(gate, gate, gate)), inner_slope, gate));
  }
}

template <ScalarOp kOp>
void float_loop(void* result, const void* a, const void* b, const void* /*c*/, int64_t count) {
  const auto* first = static_cast<const float*>(a);
  const auto* second = static_cast<const float*>(b != nullptr ? b : a);
  for_each_vector(count, [&](auto at) HWY_ATTR {
    at.store(compute<kOp>(at.load(first), at.load(second)), static_cast<float*>(result));
  });
}

template <class From, class To>
void convert_loop(void* result, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  if constexpr (std::is_same_v<From, To>) {
    std::memmove(result, a, count * sizeof(To));
  } else {
    copy_row(static_cast<const From*>(a), static_cast<To*>(result), count);
  }
}

template <class From>
ScalarLoop conversion_to(DType result) {
  switch (result) {
    case DType::kF32: return convert_loop<From, float>;
    case DType::kBF16: return convert_loop<From, BFloat16>;
    case DType::kF16: return convert_loop<From, Float16>;
    default: return nullptr;
  }
}

ScalarLoop find_loop(ScalarOp op, DType operand, DType result) {
  if (op == kConvert && operand == DType::kBF16) return conversion_to<BFloat16>(result);
  if (op == kConvert && operand == DType::kF16) return conversion_to<Float16>(result);
  if (operand != DType::kF32) return nullptr;
  switch (op) {
    case kConvert: return conversion_to<float>(result);
    case kExp: return float_loop<kExp>;
    case kLog: return float_loop<kLog>;
    case kTanh: return float_loop<kTanh>;
    case kErf: return float_loop<kErf>;
    case kSigmoid: return float_loop<kSigmoid>;
    case kGelu: return float_loop<kGelu>;
    case kGeluTanh: return float_loop<kGeluTanh>;
    case kGeluGrad: return float_loop<kGeluGrad>;
    case kGeluTanhGrad: return float_loop<kGeluTanhGrad>;
    case kRound: return float_loop<kRound>;
    case kAdd: return float_loop<kAdd>;
    case kMul: return float_loop<kMul>;
    case kMax: return float_loop<kMax>;
    case kMin: return float_loop<kMin>;
    default: return nullptr;
  }
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {
namespace {
HWY_EXPORT(find_loop);
}  // namespace

ScalarLoop vector_loop(ScalarOp op, DType operand, DType result) {
  const ScalarLoop vectorised = HWY_DYNAMIC_DISPATCH(find_loop)(op, operand, result);
  return vectorised != nullptr ? vectorised : scalar_loop(op, operand, result);
}

}  // namespace gradloom::cpu
#endif
