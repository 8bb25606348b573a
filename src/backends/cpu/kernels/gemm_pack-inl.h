// Copies of gemm's operands in the order that its register tiles read them. The tiles read 32-bit words, which have the
// type float here. A word is one term of a sum if Term is float, and two consecutive terms if it is BFloat16.
#include <hwy/cache_control.h>

#include <algorithm>

#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/simd_math-inl.h"
#include "base/shape.h"

#if defined(GRADLOOM_GEMM_PACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADLOOM_GEMM_PACK_INL_H
#undef GRADLOOM_GEMM_PACK_INL_H
#else
#define GRADLOOM_GEMM_PACK_INL_H
#endif

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {

template <class Term>
constexpr int64_t kTermsPerWord = 4 / sizeof(Term);

template <class Term>
constexpr int64_t words_for(int64_t terms) {
  return (terms + kTermsPerWord<Term> - 1) / kTermsPerWord<Term>;
}

// Whether rows of k adjacent terms are already whole, aligned words.
template <class Term>
HWY_INLINE bool rows_are_words(MatrixView a, int64_t k) {
  if constexpr (std::is_same_v<Term, float>) return a.data.is_f32();
  return a.data.dtype() == DType::kBF16 && k % 2 == 0 && a.row_stride % 2 == 0 &&
         reinterpret_cast<std::uintptr_t>(a.data.as<void>()) % sizeof(float) == 0;
}

// a[m,k], whose column stride is 1, as words: where it lies if it can be, or else in `buffer`.
template <class Term>
HWY_INLINE MatrixView rows_as_words(MatrixView a, int64_t m, int64_t k, float* buffer) {
  if (rows_are_words<Term>(a, k)) return {a.data.as<float>(), a.row_stride / kTermsPerWord<Term>};
  const int64_t stride = words_for<Term>(k);
  with_type(a.data, [&](const auto* first) HWY_ATTR {
    for (int64_t i = 0; i < m; ++i) {
      buffer[(i + 1) * stride - 1] = 0;
      copy_row(first + i * a.row_stride, reinterpret_cast<Term*>(buffer + i * stride), k);
    }
  });
  return {buffer, stride};
}

// Four words from each of several rows, a row to each 128 bits.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D d, const float* first, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) <= 4) {
    return hn::LoadU(d, first);
  } else {
    const hn::Half<D> half;
    const float* middle = first + static_cast<int64_t>(hn::MaxLanes(half) / 4) * stride;
    return hn::Combine(d, load_quads(half, middle, stride), load_quads(half, first, stride));
  }
}

// Turns at most kLanes rows of `length` words into `length` vectors.
HWY_INLINE void transpose_rows(const float* from, int64_t from_stride, int64_t rows, int64_t length, float* to,
                               int64_t to_stride) {
  const Floats d;
  int64_t p = 0;
#if HWY_TARGET != HWY_SCALAR
  // The loads move elements between 128-bit blocks, which leaves only the cheap shuffles within them.
  for (; rows == kLanes && p + 4 <= length; p += 4) {
    Vec quads[4];
    for (int i = 0; i < 4; ++i) quads[i] = load_quads(d, from + i * from_stride + p, 4 * from_stride);
    const Vec low_02 = hn::InterleaveLower(d, quads[0], quads[2]), low_13 = hn::InterleaveLower(d, quads[1], quads[3]);
    const Vec high_02 = hn::InterleaveUpper(d, quads[0], quads[2]);
    const Vec high_13 = hn::InterleaveUpper(d, quads[1], quads[3]);
    hn::Store(hn::InterleaveLower(d, low_02, low_13), d, to + p * to_stride);
    hn::Store(hn::InterleaveUpper(d, low_02, low_13), d, to + (p + 1) * to_stride);
    hn::Store(hn::InterleaveLower(d, high_02, high_13), d, to + (p + 2) * to_stride);
    hn::Store(hn::InterleaveUpper(d, high_02, high_13), d, to + (p + 3) * to_stride);
  }
#endif
  for (; p < length; ++p) {
    hn::Store(splat(0), d, to + p * to_stride);
    for (int64_t i = 0; i < rows; ++i) to[p * to_stride + i] = from[i * from_stride + p];
  }
}

// Words whose low halves are `first` and whose high halves are `second`, in bf16.
template <class T>
HWY_INLINE Vec pair_up(Vec first, Vec second) {
  const hn::RebindToUnsigned<Floats> words;
  const auto high_half = [&](Vec value) HWY_ATTR {
    if constexpr (std::is_same_v<T, BFloat16>) return hn::BitCast(words, value);
    return hn::BitCast(words, widen<BFloat16>(Floats(), narrow<BFloat16>(Floats(), value)));
  };
  return hn::BitCast(Floats(), hn::Or(hn::ShiftRight<16>(high_half(first)), high_half(second)));
}

template <class Term, class T>
HWY_INLINE void pack_row_major(const T* b, int64_t stride, int64_t k, int64_t n, int64_t width, float* packed,
                               const std::int32_t* rows) {
  const auto offset = [&](int64_t row) { return (rows != nullptr ? rows[row] - rows[0] : row) * stride; };
  // Rows are often too short for the processor's own prefetcher.
  constexpr int64_t kRowsAhead = 16;
  const int64_t depth = words_for<Term>(k);
  for (int64_t p = 0; p < depth; ++p) {
    const bool has_second = kIsHalf<Term> && 2 * p + 1 < k;
    const int64_t first = offset(p * kTermsPerWord<Term>);
    [[maybe_unused]] const int64_t to_second = has_second ? offset(2 * p + 1) - first : 0;
    for (int64_t j = 0; j < n; j += width) {
      const int64_t columns = std::min(width, n - j);
      const T* row = b + first + j;
      float* to = packed + j * depth + p * round_up(columns, kLanes);
      for_each_vector(columns, [&](auto at) HWY_ATTR {
        Vec words = at.load(row);
        for (int i = 0; i < kTermsPerWord<Term>; ++i) hwy::Prefetch(row + (kRowsAhead + i) * stride + at.begin);
        if constexpr (kIsHalf<Term>) words = pair_up<T>(words, has_second ? at.load(row + to_second) : splat(0));
        hn::Store(words, Floats(), to + at.begin);
      });
    }
  }
}

template <class Term>
HWY_INLINE void pack_column_major_panel(MatrixView b, int64_t k, int64_t n, float* panel) {
  constexpr int64_t kStagedWords = 256, kStagedTerms = kStagedWords * kTermsPerWord<Term>;
  HWY_ALIGN float staging[kLanes * kStagedWords];
  const int64_t width = round_up(n, kLanes);
  for (int64_t j = 0; j < n; j += kLanes) {
    for (int64_t p = 0; p < k; p += kStagedTerms) {
      const int64_t columns = std::min(kLanes, n - j), terms = std::min(kStagedTerms, k - p);
      const MatrixView words = rows_as_words<Term>(b.from(p, j).transposed(), columns, terms, staging);
      transpose_rows(words.data.floats(), words.row_stride, columns, words_for<Term>(terms),
                     panel + words_for<Term>(p) * width + j, width);
    }
  }
}

// As pack_panels, for the rows of a row-major b that are listed as Gemm::kept_terms has them, if there is a list.
template <class Term>
HWY_NOINLINE void pack_listed_rows(MatrixView b, int64_t k, int64_t n, int64_t width, float* packed,
                                   const std::int32_t* rows) {
  with_type(b.data,
            [&](const auto* first) HWY_ATTR { pack_row_major<Term>(first, b.row_stride, k, n, width, packed, rows); });
}

// As pack_columns, with a row of each panel for each word of a sum.
template <class Term>
HWY_NOINLINE void pack_panels(MatrixView b, int64_t k, int64_t n, int64_t width, float* packed) {
  if (b.column_stride == 1) return pack_listed_rows<Term>(b, k, n, width, packed, nullptr);
  for (int64_t j = 0; j < n; j += width) {
    pack_column_major_panel<Term>(b.from(0, j), k, std::min(width, n - j), packed + j * words_for<Term>(k));
  }
}

}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
