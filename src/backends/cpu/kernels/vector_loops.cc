#include "backends/cpu/kernels/vector_loops.h"

#include <cstring>
#include <numbers>

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/vector_loops.cc"
#include "backends/cpu/kernels/simd_math-inl.h"
// After the line above, which makes this file read again for each target.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

using Mask = hn::Mask<Floats>;
using Words = hn::RebindToUnsigned<Floats>;
using Bools = hn::Rebind<uint8_t, Floats>;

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

// Unlike Highway's, these pass on a NaN from either side.
HWY_INLINE Vec maximum(Vec a, Vec b) { return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b); }
HWY_INLINE Vec minimum(Vec a, Vec b) { return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b); }

HWY_INLINE Mask load_bools(WholeVector at, const void* bools) {
  const auto bytes = hn::LoadU(Bools(), static_cast<const uint8_t*>(bools) + at.begin);
  return hn::RebindMask(Floats(), hn::Ne(hn::PromoteTo(Words(), bytes), hn::Zero(Words())));
}
HWY_INLINE Mask load_bools(PartialVector at, const void* bools) {
  uint8_t whole[kLanes] = {};
  std::memcpy(whole, static_cast<const uint8_t*>(bools) + at.begin, at.count);
  return load_bools(WholeVector{0}, whole);
}

HWY_INLINE void store(WholeVector at, Mask mask, void* bools) {
  const auto words = hn::IfThenElseZero(hn::RebindMask(Words(), mask), hn::Set(Words(), 1));
  hn::StoreU(hn::TruncateTo(Bools(), words), Bools(), static_cast<uint8_t*>(bools) + at.begin);
}
HWY_INLINE void store(PartialVector at, Mask mask, void* bools) {
  uint8_t whole[kLanes];
  store(WholeVector{0}, mask, whole);
  std::memcpy(static_cast<uint8_t*>(bools) + at.begin, whole, at.count);
}
HWY_INLINE void store(auto at, Vec value, void* floats) { at.store(value, static_cast<float*>(floats)); }

// Reads an operand. A uniform one is read once.
template <bool kIsUniform>
struct Reader {
  const float* floats;
  float first = kIsUniform ? *floats : 0;

  HWY_INLINE Vec operator()(auto at) const { return kIsUniform ? splat(first) : at.load(floats); }
};

using enum ScalarOp;

template <ScalarOp kOp, class At, class A, class B, class C>
HWY_INLINE auto compute(At at, const A& a, const B& b, const C& c) {
  // clang-format off
  if constexpr (kOp == kExp) return exp(a(at));
  if constexpr (kOp == kLog) return log(a(at));
  if constexpr (kOp == kSqrt) return hn::Sqrt(a(at));
  if constexpr (kOp == kTanh) return hn::IfThenElse(hn::IsNaN(a(at)), a(at), hn::Tanh(Floats(), a(at)));
  if constexpr (kOp == kErf) return erf(a(at));
  if constexpr (kOp == kSigmoid) return sigmoid(a(at));
  if constexpr (kOp == kGelu) return hn::Mul(a(at), normal_cdf(a(at), gaussian(a(at))));
  if constexpr (kOp == kGeluTanh) return hn::Mul(a(at), gelu_tanh_gate(a(at)));
  if constexpr (kOp == kNeg) return hn::Neg(a(at));
  if constexpr (kOp == kAbs) return hn::Abs(a(at));
  if constexpr (kOp == kRound) return hn::CopySign(hn::Round(a(at)), a(at));  // SSE2 would turn -0 into 0
  if constexpr (kOp == kRelu) return hn::IfThenZeroElse(hn::Le(a(at), splat(0)), a(at));
  if constexpr (kOp == kAdd) return hn::Add(a(at), b(at));
  if constexpr (kOp == kSub) return hn::Sub(a(at), b(at));
  if constexpr (kOp == kMul) return hn::Mul(a(at), b(at));
  if constexpr (kOp == kDiv) return hn::Div(a(at), b(at));
  if constexpr (kOp == kMax) return maximum(a(at), b(at));
  if constexpr (kOp == kMin) return minimum(a(at), b(at));
  if constexpr (kOp == kClamp) return minimum(maximum(a(at), b(at)), c(at));
  if constexpr (kOp == kEqual) return hn::Eq(a(at), b(at));
  if constexpr (kOp == kLess) return hn::Lt(a(at), b(at));
  if constexpr (kOp == kLessEqual) return hn::Le(a(at), b(at));
  if constexpr (kOp == kSelect) return hn::IfThenElse(load_bools(at, a.floats), b(at), c(at));
  if constexpr (kOp == kConvert) return hn::IfThenElseZero(load_bools(at, a.floats), splat(1));
  // clang-format on
  if constexpr (kOp == kGeluGrad) {
    const Vec x = a(at), bell = gaussian(x);
    const Vec density = hn::Mul(bell, splat(std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>));
    return hn::Mul(b(at), hn::MulAdd(x, density, normal_cdf(x, bell)));
  }
  if constexpr (kOp == kGeluTanhGrad) {
    const Vec x = a(at), gate = gelu_tanh_gate(x);
    const Vec inner_slope = hn::MulAdd(hn::Mul(x, x), splat(3 * kGeluCubic), splat(kGeluLinear));
    return hn::Mul(b(at), hn::MulAdd(hn::Mul(x, hn::NegMulAdd(gate, gate, gate)), inner_slope, gate));
  }
}

template <ScalarOp kOp, unsigned kUniform = 0>
void float_loop(void* result, const void* a, const void* b, const void* c, int64_t count) {
  const Reader<(kUniform & 1) != 0> read_a{static_cast<const float*>(a)};
  const Reader<(kUniform & 2) != 0> read_b{static_cast<const float*>(b)};
  const Reader<(kUniform & 4) != 0> read_c{static_cast<const float*>(c)};
  for_each_vector(count, [&](auto at) HWY_ATTR { store(at, compute<kOp>(at, read_a, read_b, read_c), result); });
}

// The variant for the first of these sets of operands that is uniform.
template <ScalarOp kOp, unsigned... kSets>
ScalarLoop variant(unsigned uniform) {
  for (const auto& [set, loop] : {std::pair<unsigned, ScalarLoop>(kSets, float_loop<kOp, kSets>)...}) {
    if ((uniform & set) == set) return loop;
  }
  return float_loop<kOp>;
}

template <ScalarOp kFirst, ScalarOp kSecond, bool kReversed, unsigned kUniform>
void chain_loop(void* result, const void* a, const void* b, const void* c, int64_t count) {
  const Reader<(kUniform & 1) != 0> read_a{static_cast<const float*>(a)};
  const Reader<(kUniform & 2) != 0> read_b{static_cast<const float*>(b)};
  const Reader<false> read_c{static_cast<const float*>(c)};
  const auto inner = [&](auto at) HWY_ATTR { return compute<kFirst>(at, read_a, read_b, read_c); };
  for_each_vector(count, [&](auto at) HWY_ATTR {
    store(at, kReversed ? compute<kSecond>(at, read_c, inner, read_c) : compute<kSecond>(at, inner, read_c, read_c),
          result);
  });
}

template <ScalarOp kFirst, ScalarOp kSecond, bool kReversed = false>
ScalarLoop chain_variant(unsigned uniform) {
  if ((uniform & 1) != 0) return chain_loop<kFirst, kSecond, kReversed, 1>;
  return (uniform & 2) != 0 ? chain_loop<kFirst, kSecond, kReversed, 2> : chain_loop<kFirst, kSecond, kReversed, 0>;
}

ScalarLoop find_chain(ScalarOp first, ScalarOp second, bool reversed, unsigned uniform) {
  if (first == kSub && second == kMul) return chain_variant<kSub, kMul>(uniform);
  if (first != kMul) return nullptr;
  if (second == kSub) return reversed ? chain_variant<kMul, kSub, true>(uniform) : chain_variant<kMul, kSub>(uniform);
  return second == kAdd   ? chain_variant<kMul, kAdd>(uniform)
         : second == kMul ? chain_variant<kMul, kMul>(uniform)
                          : nullptr;
}

template <ScalarOp kOp>
void bool_loop(void* result, const void* a, const void* b, const void* /*c*/, int64_t count) {
  const hn::ScalableTag<uint8_t> bytes;
  for (int64_t i = 0; i < count; i += hn::MaxLanes(bytes)) {
    const auto left = hn::LoadN(bytes, static_cast<const uint8_t*>(a) + i, count - i);
    const auto right =
        kOp == kNot ? hn::Set(bytes, 1) : hn::LoadN(bytes, static_cast<const uint8_t*>(b) + i, count - i);
    const auto value = kOp == kAnd ? hn::And(left, right) : kOp == kOr ? hn::Or(left, right) : hn::Xor(left, right);
    hn::StoreN(value, bytes, static_cast<uint8_t*>(result) + i, count - i);
  }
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

ScalarLoop find_loop(ScalarOp op, DType operand, DType result, unsigned uniform) {
  if (op == kConvert && operand == DType::kBF16) return conversion_to<BFloat16>(result);
  if (op == kConvert && operand == DType::kF16) return conversion_to<Float16>(result);
  if (operand == DType::kBool) {
    if (op == kConvert && result == DType::kF32) return float_loop<kConvert>;
    return op == kNot ? bool_loop<kNot> : op == kAnd ? bool_loop<kAnd> : op == kOr ? bool_loop<kOr> : nullptr;
  }
  if (operand != DType::kF32) return nullptr;
  switch (op) {
    case kConvert: return conversion_to<float>(result);
    case kExp: return float_loop<kExp>;
    case kLog: return float_loop<kLog>;
    case kSqrt: return float_loop<kSqrt>;
    case kTanh: return float_loop<kTanh>;
    case kErf: return float_loop<kErf>;
    case kSigmoid: return float_loop<kSigmoid>;
    case kGelu: return float_loop<kGelu>;
    case kGeluTanh: return float_loop<kGeluTanh>;
    case kGeluGrad: return float_loop<kGeluGrad>;
    case kGeluTanhGrad: return float_loop<kGeluTanhGrad>;
    case kNeg: return float_loop<kNeg>;
    case kAbs: return float_loop<kAbs>;
    case kRound: return float_loop<kRound>;
    case kRelu: return float_loop<kRelu>;
    case kAdd: return variant<kAdd, 1, 2>(uniform);
    case kSub: return variant<kSub, 1, 2>(uniform);
    case kMul: return variant<kMul, 1, 2>(uniform);
    case kDiv: return variant<kDiv, 1, 2>(uniform);
    case kMax: return variant<kMax, 2>(uniform);
    case kMin: return variant<kMin, 2>(uniform);
    case kEqual: return variant<kEqual, 2>(uniform);
    case kLess: return variant<kLess, 1, 2>(uniform);
    case kLessEqual: return variant<kLessEqual, 1, 2>(uniform);
    case kClamp: return variant<kClamp, 6>(uniform);
    case kSelect: return variant<kSelect, 2, 4>(uniform);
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
HWY_EXPORT(find_chain);
}  // namespace

ScalarLoop vector_loop(ScalarOp op, DType operand, DType result, unsigned uniform) {
  const ScalarLoop vectorised = HWY_DYNAMIC_DISPATCH(find_loop)(op, operand, result, uniform);
  return vectorised != nullptr ? vectorised : scalar_loop(op, operand, result);
}

ScalarLoop chained_loop(ScalarOp first, ScalarOp second, bool reversed, unsigned uniform) {
  return HWY_DYNAMIC_DISPATCH(find_chain)(first, second, reversed, uniform);
}

}  // namespace gradloom::cpu
#endif
