// Operations on one vector that the plain loops and the register machine share.
#include <cstring>

#include "backends/cpu/kernels/simd_math-inl.h"

#if defined(GRADLOOM_VECTOR_OPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADLOOM_VECTOR_OPS_INL_H
#undef GRADLOOM_VECTOR_OPS_INL_H
#else
#define GRADLOOM_VECTOR_OPS_INL_H
#endif

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {

using Mask = hn::Mask<Floats>;
using Words = hn::RebindToUnsigned<Floats>;
using Bools = hn::Rebind<uint8_t, Floats>;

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

HWY_INLINE void store_bools(WholeVector at, Mask mask, void* bools) {
  const auto words = hn::IfThenElseZero(hn::RebindMask(Words(), mask), hn::Set(Words(), 1));
  hn::StoreU(hn::TruncateTo(Bools(), words), Bools(), static_cast<uint8_t*>(bools) + at.begin);
}
HWY_INLINE void store_bools(PartialVector at, Mask mask, void* bools) {
  uint8_t whole[kLanes];
  store_bools(WholeVector{0}, mask, whole);
  std::memcpy(static_cast<uint8_t*>(bools) + at.begin, whole, at.count);
}

}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
