// Vectors of floats: loops over rows of any length, and the exponential.
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <numbers>

#include "backends/cpu/kernels/simd_storage-inl.h"

// Highway's guard for a header that is read once for each target.
#if defined(GRADLOOM_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADLOOM_SIMD_MATH_INL_H
#undef GRADLOOM_SIMD_MATH_INL_H
#else
#define GRADLOOM_SIMD_MATH_INL_H
#endif

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {

using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());
// x86 has only 16 before AVX-512, and WebAssembly may run on such a processor. NEON has 32.
constexpr int kVectorRegisters = HWY_ARCH_WASM || (HWY_ARCH_X86 && kLanes < 16) ? 16 : 32;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vec splat(float value) { return hn::Set(Floats(), value); }

// The elements of a row from `begin` that fill one vector.
struct WholeVector {
  int64_t begin;

  HWY_INLINE Vec load(const auto* row) const { return load_stored(Floats(), row + begin); }
  HWY_INLINE void store(Vec value, auto* row) const { store_stored(value, Floats(), row + begin); }
  HWY_INLINE static Vec padded(Vec value, Vec /*padding*/) { return value; }
};

// The last elements of a row. The lanes past them load as zeros, and touch no memory.
struct PartialVector {
  int64_t begin;
  size_t count;

  HWY_INLINE Vec load(const float* row) const { return hn::LoadN(Floats(), row + begin, count); }
  HWY_INLINE void store(Vec value, float* row) const { hn::StoreN(value, Floats(), row + begin, count); }
  HWY_INLINE Vec load(const auto* row) const { return load_first_halves(Floats(), row + begin, count); }
  HWY_INLINE void store(Vec value, auto* row) const { store_first_halves(value, Floats(), row + begin, count); }
  HWY_INLINE Vec padded(Vec value, Vec padding) const {
    return hn::IfThenElse(hn::FirstN(Floats(), count), value, padding);
  }
};

// Calls `visit(at)` with each WholeVector of a row, and then with its PartialVector if it has one.
template <class Visit>
HWY_INLINE void for_each_vector(int64_t length, const Visit& visit) {
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) visit(WholeVector{i});
  if (i < length) visit(PartialVector{i, static_cast<size_t>(length - i)});
}

template <class From, class To>
HWY_INLINE void copy_row(const From* from, To* to, int64_t length) {
  for_each_vector(length, [&](auto at) HWY_ATTR { at.store(at.load(from), to); });
}

// Combines `term(at)` over a row, lane by lane. Four chains hide the latency of `combine`, and they start afresh every
// so often, which keeps the rounding error of a long sum small.
template <class Combine, class Term>
HWY_INLINE Vec fold_vectors(int64_t length, Vec identity, const Combine& combine, const Term& term) {
  constexpr int64_t kStep = 4 * kLanes, kChainLength = 32;
  Vec total = identity;
  int64_t i = 0;
  while (i + kStep <= length) {
    Vec chains[4] = {identity, identity, identity, identity};
    for (const int64_t end = HWY_MIN(length, i + kChainLength * kStep); i + kStep <= end; i += kStep) {
      for (int j = 0; j < 4; ++j) chains[j] = combine(chains[j], term(WholeVector{i + j * kLanes}));
    }
    total = combine(total, combine(combine(chains[0], chains[1]), combine(chains[2], chains[3])));
  }
  for (; i + kLanes <= length; i += kLanes) total = combine(total, term(WholeVector{i}));
  if (i == length) return total;
  const PartialVector last{i, static_cast<size_t>(length - i)};
  return combine(total, last.padded(term(last), identity));
}

template <class Term>
HWY_INLINE float row_sum(int64_t length, const Term& term) {
  const auto add = [](Vec a, Vec b) HWY_ATTR { return hn::Add(a, b); };
  return hn::ReduceSum(Floats(), fold_vectors(length, splat(0), add, term));
}

// Unspecified if a term is NaN.
template <class Term>
HWY_INLINE float row_max(int64_t length, const Term& term) {
  const auto max = [](Vec a, Vec b) HWY_ATTR { return hn::Max(a, b); };
  return hn::ReduceMax(Floats(), fold_vectors(length, splat(-kInfinity), max, term));
}

namespace detail {

// A sum with this is rounded to an integer, and its low bits are that integer as a float's biased exponent.
constexpr float kExponentRounder = 0x1.8p23F + 127;

// 2^n, from n + kExponentRounder, for n in [-126, 127].
HWY_INLINE Vec power_of_two(Vec rounded) {
  return hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), rounded)));
}

// e^x / 2^n, where n is the integer nearest to x / ln 2.
HWY_INLINE Vec exp_fraction(Vec x, Vec n) {
  // ln 2 in two parts, the first short enough that its product with n is exact.
  const Vec r = hn::NegMulAdd(n, splat(-2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x));
  // The minimax polynomial for the relative error of e^r, on |r| <= ln(2) / 2.
  Vec sum = splat(0.0013814467F);
  for (const float coefficient : {0.008368781F, 0.041668393F, 0.1666652F, 0.49999994F, 1.0F, 1.0F}) {
    sum = hn::MulAdd(sum, r, splat(coefficient));
  }
  return sum;
}

constexpr float kLog2E = std::numbers::log2e_v<float>;

}  // namespace detail

// e^x within 2 units in the last place, for every x: it overflows to infinity, underflows gradually and keeps NaN.
HWY_INLINE Vec exp(Vec x) {
  // Selects, because Min and Max may drop a NaN, and because arithmetic that underflows is slow on some processors.
  const auto vanishes = hn::Lt(x, splat(-104));
  x = hn::IfThenZeroElse(vanishes, hn::IfThenElse(hn::Gt(x, splat(89)), splat(89), x));
  const Vec rounder = splat(detail::kExponentRounder);
  const Vec n = hn::Sub(hn::MulAdd(x, splat(detail::kLog2E), rounder), rounder);
  // 2^n may not be a normal float, but its two halves are.
  const Vec half = hn::MulAdd(n, splat(0.5F), rounder);
  const Vec other_half = hn::Add(hn::Sub(n, hn::Sub(half, rounder)), rounder);
  const Vec partly_scaled = hn::Mul(detail::exp_fraction(x, n), detail::power_of_two(half));
  return hn::IfThenZeroElse(vanishes, hn::Mul(partly_scaled, detail::power_of_two(other_half)));
}

// A faster e^x for x <= 0, -inf and NaN. A result too small to be a normal float is zero.
HWY_INLINE Vec exp_nonpositive(Vec x) {
  const Vec rounder = splat(detail::kExponentRounder);
  const Vec rounded = hn::MulAdd(x, splat(detail::kLog2E), rounder);
  const Vec result = hn::Mul(detail::exp_fraction(x, hn::Sub(rounded, rounder)), detail::power_of_two(rounded));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87.3365F)), result);
}

// Sets y to e^(x - max), and returns its sum. y may be x.
HWY_INLINE float store_exponentials(const float* x, float max, float* y, int64_t length) {
  return row_sum(length, [&](auto at) HWY_ATTR {
    const Vec exponential = exp_nonpositive(hn::Sub(at.load(x), splat(max)));
    at.store(exponential, y);
    return exponential;
  });
}

HWY_INLINE void scale_row(float* row, float factor, int64_t length) {
  for_each_vector(length, [&](auto at) HWY_ATTR { at.store(hn::Mul(at.load(row), splat(factor)), row); });
}

}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
