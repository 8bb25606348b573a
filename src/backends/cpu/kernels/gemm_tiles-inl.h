// gemm's innermost loops. A strip of a few rows of a meets each panel of b, and their tile of c stays in registers.
#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/simd_math-inl.h"

#if defined(GRADLOOM_GEMM_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADLOOM_GEMM_TILES_INL_H
#undef GRADLOOM_GEMM_TILES_INL_H
#else
#define GRADLOOM_GEMM_TILES_INL_H
#endif

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {

// The tile takes three quarters of the vector registers.
constexpr int kTileRows = kGemmRowGrain;
constexpr int kTileVectors = kVectorRegisters * 3 / 4 / kTileRows;
constexpr int64_t kTileColumns = kTileVectors * kLanes;
constexpr int64_t kLineFloats = 16;

// How a strip walks through b, in words, and through memory that is needed later, in bytes. Each step of a tile's sums
// prefetches from `ahead`.
struct Walk {
  int64_t panel_stride;
  const std::byte* ahead;
  int64_t ahead_per_step;
  int64_t ahead_per_tile;
};

template <class Term>
HWY_INLINE Vec multiply_words(Vec a, Vec b, Vec sum) {
  if constexpr (std::is_same_v<Term, float>) {
    return hn::MulAdd(a, b, sum);
  } else {
    const hn::Repartition<hwy::bfloat16_t, Floats> pairs;
    Vec rest = splat(0);
    sum = hn::ReorderWidenMulAccumulate(Floats(), hn::BitCast(pairs, a), hn::BitCast(pairs, b), sum, rest);
    return hn::RearrangeToOddPlusEven(sum, rest);
  }
}

// `addend` may be null.
template <int kRows, int kVectors, class T>
HWY_INLINE void store_tile(const Vec (&sums)[kRows][kVectors], int64_t columns, const float* addend,
                           int64_t addend_stride, T* c, int64_t c_stride) {
  constexpr int64_t kLast = (kVectors - 1) * kLanes;
  const auto store_rows = [&](auto last) HWY_ATTR {
    HWY_UNROLL(8)
    for (int i = 0; i < kRows; ++i) {
      const auto store = [&](Vec sum, auto at) HWY_ATTR {
        at.store(addend != nullptr ? hn::Add(sum, at.load(addend + i * addend_stride)) : sum, c + i * c_stride);
      };
      HWY_UNROLL(4)
      for (int j = 0; j < kVectors - 1; ++j) store(sums[i][j], WholeVector{j * kLanes});
      store(sums[i][kVectors - 1], last);
    }
  };
  if (columns >= kLast + kLanes) return store_rows(WholeVector{kLast});
  store_rows(PartialVector{kLast, static_cast<size_t>(columns - kLast)});
}

// What store_tile leaves undone: adding a 16-bit addend, and storing into c whatever its type.
static HWY_NOINLINE HWY_MAYBE_UNUSED void finish_tile(const float* sums, const Gemm& strip, int64_t column) {
  const int64_t rows = strip.m, columns = std::min(kTileColumns, strip.n - column);
  const int64_t c_stride = strip.c_stride, addend_stride = strip.addend.row_stride;
  with_type(strip.c + column, [&](auto* c) HWY_ATTR {
    with_type(strip.addend.from(0, column).data, [&]<class T>(const T* addend) HWY_ATTR {
      for_each_vector(columns, [&](auto at) HWY_ATTR {
        for (int64_t i = 0; i < rows; ++i) {
          const Vec sum = WholeVector{at.begin}.load(sums + i * kTileColumns);
          at.store(kIsHalf<T> ? hn::Add(sum, at.load(addend + i * addend_stride)) : sum, c + i * c_stride);
        }
      });
    });
  });
}

// A product of kRows rows, in tiles kVectors wide. Its a and b are words, and k counts those. Only the last vector of
// c may be partial, and b's is readable.
template <class Term, int kRows, int kVectors>
HWY_FLATTEN void multiply_strip(const Gemm& shared, Walk walk) {
  const Gemm strip = shared;  // which no store can alias
  constexpr int64_t kWidth = kVectors * kLanes;
  const bool adds_f32 = strip.addend.data.is_f32();
  const bool is_direct = adds_f32 && strip.c.is_f32();
  HWY_ALIGN float unfinished[kRows * kTileColumns];
  const float* panel = strip.b.data.floats();
  for (int64_t column = 0; column < strip.n; column += kWidth, panel += walk.panel_stride) {
    for (int i = 0; i < kRows; ++i) {
      const auto* c = (strip.c + (i * strip.c_stride + column)).as<std::byte>();
      for (int64_t j = 0; j < kWidth; j += kLineFloats) hwy::Prefetch(c + j * strip.c.width());
    }
    Vec sums[kRows][kVectors];
    HWY_UNROLL(24)
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = splat(0);
    const float* a = strip.a.data.floats();
    const float* b = panel;
    const std::byte* ahead = walk.ahead + column / kWidth * walk.ahead_per_tile;
    int64_t steps = strip.k;
    do {
      hwy::Prefetch(ahead);
      Vec b_row[kVectors];
      for (int j = 0; j < kVectors; ++j) b_row[j] = hn::LoadU(Floats(), b + j * kLanes);
      for (int i = 0; i < kRows; ++i) {
        const Vec a_word = splat(a[i * strip.a.row_stride]);
        for (int j = 0; j < kVectors; ++j) sums[i][j] = multiply_words<Term>(a_word, b_row[j], sums[i][j]);
      }
      a += strip.a.column_stride;
      b += strip.b.row_stride;
      ahead += walk.ahead_per_step;
    } while (--steps > 0);

    const float* addend = adds_f32 && strip.addend.data ? strip.addend.data.floats() + column : nullptr;
    const int64_t columns = strip.n - column, addend_stride = strip.addend.row_stride;
    if (kIsHalf<Term> && adds_f32 && strip.c.dtype() == DType::kBF16) {
      store_tile(sums, columns, addend, addend_stride, strip.c.as<Term>() + column, strip.c_stride);
    } else {
      store_tile(sums, columns, addend, addend_stride, is_direct ? strip.c.floats() + column : unfinished,
                 is_direct ? strip.c_stride : kTileColumns);
      if (!is_direct) finish_tile(unfinished, shared, column);
    }
  }
}

template <class Term, int... kIndex>
constexpr auto strip_kernels(std::integer_sequence<int, kIndex...>) {
  return std::array{&multiply_strip<Term, kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

// At most kTileRows rows, and either whole tiles of columns or less than one.
template <class Term>
HWY_INLINE void multiply_any_strip(const Gemm& strip, Walk walk) {
  static constexpr auto kKernels = strip_kernels<Term>(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  kKernels[(strip.m - 1) * kTileVectors + (std::min(strip.n, kTileColumns) - 1) / kLanes](strip, walk);
}

}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
