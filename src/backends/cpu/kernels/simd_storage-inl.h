// Vectors of f32, to and from memory that may hold 16-bit floats.
#include <cstdint>

#include "backends/cpu/kernels/float_ptr.h"
#include "backends/cpu/kernels/simd.h"

#if defined(GRADLOOM_SIMD_STORAGE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADLOOM_SIMD_STORAGE_INL_H
#undef GRADLOOM_SIMD_STORAGE_INL_H
#else
#define GRADLOOM_SIMD_STORAGE_INL_H
#endif

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// The bits of as many 16-bit floats as D has lanes.
template <class D>
using HalfBits = hn::Rebind<std::uint16_t, D>;

template <class Half, class D>
using Halves = hn::Rebind<std::conditional_t<std::is_same_v<Half, BFloat16>, hwy::bfloat16_t, hwy::float16_t>, D>;

template <class Half, class D>
HWY_INLINE hn::Vec<D> widen(D d, hn::Vec<HalfBits<D>> bits) {
  const hn::Vec<D> value = hn::PromoteTo(d, hn::BitCast(Halves<Half, D>(), bits));
  if constexpr (std::is_same_v<Half, Float16> && (HWY_ARCH_WASM || (HWY_ARCH_X86 && HWY_TARGET > HWY_AVX2))) {
    // Highway's emulation reads infinities and NaNs as numbers beyond the range of f16.
    return hn::Or(value, hn::IfThenElseZero(hn::Ge(hn::Abs(value), hn::Set(d, 65536)), hn::Inf(d)));
  }
  return value;
}

template <class Half, class D>
HWY_INLINE hn::Vec<HalfBits<D>> narrow(D /*d*/, hn::Vec<D> value) {
  return hn::BitCast(HalfBits<D>(), hn::DemoteTo(Halves<Half, D>(), value));
}

template <class D, class T>
HWY_INLINE hn::Vec<D> load_stored(D d, const T* from) {
  if constexpr (kIsHalf<T>) {
    return widen<T>(d, hn::LoadU(HalfBits<D>(), reinterpret_cast<const std::uint16_t*>(from)));
  } else {
    return hn::LoadU(d, from);
  }
}

template <class D, class T>
HWY_INLINE void store_stored(hn::Vec<D> value, D d, T* to) {
  if constexpr (kIsHalf<T>) {
    hn::StoreU(narrow<T>(d, value), HalfBits<D>(), reinterpret_cast<std::uint16_t*>(to));
  } else {
    hn::StoreU(value, d, to);
  }
}

// Without masks for 16-bit lanes, these two are too long to repeat at each use.
#undef GRADLOOM_INLINE_IF_MASKED
#if HWY_NATIVE_MASK
#define GRADLOOM_INLINE_IF_MASKED HWY_INLINE
#else
#define GRADLOOM_INLINE_IF_MASKED HWY_NOINLINE
#endif

template <class D, class Half>
GRADLOOM_INLINE_IF_MASKED hn::Vec<D> load_first_halves(D d, const Half* from, size_t count) {
  return widen<Half>(d, hn::LoadN(HalfBits<D>(), reinterpret_cast<const std::uint16_t*>(from), count));
}

template <class D, class Half>
GRADLOOM_INLINE_IF_MASKED void store_first_halves(hn::Vec<D> value, D d, Half* to, size_t count) {
  hn::StoreN(narrow<Half>(d, value), HalfBits<D>(), reinterpret_cast<std::uint16_t*>(to), count);
}

// Calls `work` with a pointer of the elements' own type.
template <class Float, class Work>
HWY_INLINE void with_type(BasicFloatPtr<Float> pointer, const Work& work) {
  if (pointer.is_f32()) return work(pointer.floats());
  if (pointer.dtype() == DType::kBF16) return work(pointer.template as<BFloat16>());
  work(pointer.template as<Float16>());
}

}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
