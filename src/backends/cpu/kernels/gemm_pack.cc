#include "backends/cpu/kernels/gemm_pack.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <cstring>

#include "base/shape.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/gemm_pack.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

// Four floats from each of several rows, a row to each 128 bits.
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

// Turns kLanes rows of `length` floats into `length` vectors.
HWY_INLINE void transpose_rows(const float* from, int64_t from_stride, int64_t length, float* to, int64_t to_stride) {
  int64_t p = 0;
#if HWY_TARGET != HWY_SCALAR
  // The loads move elements between 128-bit blocks, which leaves only the cheap shuffles within them.
  for (const Floats d; p + 4 <= length; p += 4) {
    Vec rows[4];
    for (int i = 0; i < 4; ++i) rows[i] = load_quads(d, from + i * from_stride + p, 4 * from_stride);
    const Vec low_even = hn::InterleaveLower(d, rows[0], rows[2]), low_odd = hn::InterleaveLower(d, rows[1], rows[3]);
    const Vec high_even = hn::InterleaveUpper(d, rows[0], rows[2]), high_odd = hn::InterleaveUpper(d, rows[1], rows[3]);
    hn::Store(hn::InterleaveLower(d, low_even, low_odd), d, to + p * to_stride);
    hn::Store(hn::InterleaveUpper(d, low_even, low_odd), d, to + (p + 1) * to_stride);
    hn::Store(hn::InterleaveLower(d, high_even, high_odd), d, to + (p + 2) * to_stride);
    hn::Store(hn::InterleaveUpper(d, high_even, high_odd), d, to + (p + 3) * to_stride);
  }
#endif
  for (; p < length; ++p) {
    for (int64_t i = 0; i < kLanes; ++i) to[p * to_stride + i] = from[i * from_stride + p];
  }
}

void pack_row_major(MatrixView b, int64_t k, int64_t n, int64_t width, float* packed) {
  for (int64_t p = 0; p < k; ++p) {
    for (int64_t j = 0; j < n; j += width) {
      const int64_t columns = std::min(width, n - j);
      float* to = packed + j * k + p * round_up(columns, kLanes);
      for_each_vector(columns, [&](auto at) HWY_ATTR { hn::Store(at.load(b.at(p, j)), Floats(), to + at.begin); });
    }
  }
}

void pack_column_major_panel(MatrixView b, int64_t k, int64_t n, float* panel) {
  const int64_t width = round_up(n, kLanes);
  int64_t j = 0;
  for (; j + kLanes <= n; j += kLanes) transpose_rows(b.at(0, j), b.column_stride, k, panel + j, width);
  for (int64_t p = 0; p < k && j < n; ++p) {
    hn::Store(splat(0), Floats(), panel + p * width + j);
    for (int64_t column = j; column < n; ++column) panel[p * width + column] = *b.at(p, column);
  }
}

void pack_columns(MatrixView b, int64_t k, int64_t n, int64_t width, float* packed) {
  if (b.column_stride == 1) {
    pack_row_major(b, k, n, width, packed);
    return;
  }
  for (int64_t j = 0; j < n; j += width) {
    pack_column_major_panel(b.from(0, j), k, std::min(width, n - j), packed + j * k);
  }
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(pack_columns);

void pack_columns(MatrixView b, int64_t k, int64_t n, int64_t width, float* packed) {
  HWY_DYNAMIC_DISPATCH(pack_columns)(b, k, n, width, packed);
}

void pack_rows(MatrixView a, int64_t m, int64_t k, float* packed) {
  // Panels tend to share cache sets, so each gets whole lines before the next has its turn.
  constexpr int64_t kStep = 8;
  const int64_t whole = m - m % kGemmRowGrain;
  for (int64_t begin = 0; begin < k; begin += kStep) {
    const int64_t end = std::min(k, begin + kStep);
    for (int64_t i = 0; i < whole; i += kGemmRowGrain) {
      for (int64_t p = begin; p < end; ++p) {
        hwy::Prefetch(a.at(i, p + kStep));
        std::memcpy(packed + i * k + p * kGemmRowGrain, a.at(i, p), kGemmRowGrain * sizeof(float));
      }
    }
    for (int64_t i = whole; i < m; ++i) {
      for (int64_t p = begin; p < end; ++p) packed[whole * k + p * kGemmRowGrain + i - whole] = *a.at(i, p);
    }
  }
}

}  // namespace gradloom::cpu
#endif
