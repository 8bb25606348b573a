// The indirect product, over words as gemm_pack-inl.h describes them.
#include "backends/cpu/kernels/conv_product.h"
#include "backends/cpu/kernels/gemm_tiles-inl.h"

#if defined(GRADLOOM_CONV_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADLOOM_CONV_PRODUCT_INL_H
#undef GRADLOOM_CONV_PRODUCT_INL_H
#else
#define GRADLOOM_CONV_PRODUCT_INL_H
#endif

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {

// The sums take at most three quarters of the vector registers, and each row takes a general register.
constexpr int most_rows(int vectors) { return std::min(8, 6 * kTileVectors / vectors); }

template <int kRows, int kVectors, class Last>
HWY_INLINE void store_indirect(const Vec (&sums)[kRows][kVectors], const IndirectProduct& product, const Lookup* rows,
                               Last last) {
  HWY_UNROLL(8)
  for (int i = 0; i < kRows; ++i) {
    float* c = product.c + rows[i].row * product.c_stride;
    const auto store = [&](Vec sum, auto at)
                           HWY_ATTR { at.store(product.accumulate ? hn::Add(sum, at.load(c)) : sum, c); };
    HWY_UNROLL(4)
    for (int j = 0; j < kVectors - 1; ++j) store(sums[i][j], WholeVector{j * kLanes});
    store(sums[i][kVectors - 1], last);
  }
}

template <class Term, int kRows, int kVectors>
HWY_INLINE void multiply_tile(const IndirectProduct& product, const Lookup* rows) {
  constexpr int64_t kWidth = kVectors * kLanes, kLast = kWidth - kLanes;
  Vec sums[kRows][kVectors];
  const float* a[kRows];
  for (int i = 0; i < kRows; ++i) {
    a[i] = product.a + rows[i].offset;
    for (int j = 0; j < kVectors; ++j) sums[i][j] = splat(0);
  }
  for (const Lookup term : product.terms) {
    const float* b = product.b + term.row * product.b_stride;
    Vec b_row[kVectors];
    for (int j = 0; j < kVectors; ++j) b_row[j] = hn::LoadU(Floats(), b + j * kLanes);
    for (int i = 0; i < kRows; ++i) {
      const Vec a_element = splat(a[i][term.offset]);
      for (int j = 0; j < kVectors; ++j) sums[i][j] = multiply_words<Term>(a_element, b_row[j], sums[i][j]);
    }
  }
  if (product.columns == kWidth) {
    store_indirect(sums, product, rows, WholeVector{kLast});
  } else {
    store_indirect(sums, product, rows, PartialVector{kLast, static_cast<size_t>(product.columns - kLast)});
  }
}

// Covers the rows with tiles of kRows, and what is left with a shorter one.
template <class Term, int kRows, int kVectors>
HWY_NOINLINE void multiply_rows(const IndirectProduct& shared, std::span<const Lookup> rows) {
  const IndirectProduct product = shared;  // which no store can alias
  for (; rows.size() >= kRows; rows = rows.subspan(kRows)) {
    if (product.prefetches_rows && rows.size() >= 2 * kRows) {
      for (size_t p = 0; p < product.terms.size(); p += kLineFloats) {
        for (int i = kRows; i < 2 * kRows; ++i) hwy::Prefetch(product.a + rows[i].offset + product.terms[p].offset);
      }
    }
    multiply_tile<Term, kRows, kVectors>(product, rows.data());
  }
  if constexpr (kRows > 1) {
    if (!rows.empty()) multiply_rows<Term, kRows - 1, kVectors>(shared, rows);
  }
}

template <class Term, int kVectors = kTileVectors>
void multiply_indirect(const IndirectProduct& product) {
  if constexpr (kVectors > 1) {
    if (product.columns <= (kVectors - 1) * kLanes) return multiply_indirect<Term, kVectors - 1>(product);
  }
  multiply_rows<Term, most_rows(kVectors), kVectors>(product, product.rows);
}

}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
