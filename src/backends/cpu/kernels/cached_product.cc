#include "backends/cpu/kernels/cached_product.h"

#include "base/tensor.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/cached_product.cc"
#include "backends/cpu/kernels/gemm_pack-inl.h"
#include "backends/cpu/kernels/gemm_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

HWY_FLATTEN void lay_out_rows(MatrixView from, int64_t rows, int64_t columns, float* to, int64_t to_stride) {
  with_type(from.data, [&](const auto* row) HWY_ATTR {
    for (int64_t i = 0; i < rows; ++i, row += from.row_stride, to += to_stride) {
      for_each_vector(columns, [&](auto at) HWY_ATTR { hn::Store(at.load(row), Floats(), to + at.begin); });
    }
  });
}

void lay_out_transposed(MatrixView from, int64_t rows, int64_t columns, float* to, int64_t to_stride) {
  constexpr int64_t kStaged = 128;
  HWY_ALIGN float staging[kLanes * kStaged];
  for (int64_t i = 0; i < rows; i += kLanes) {
    for (int64_t j = 0; j < columns; j += kStaged) {
      const int64_t height = std::min(kLanes, rows - i), width = std::min(kStaged, columns - j);
      const MatrixView part = rows_as_words<float>(from.from(i, j), height, width, staging);
      transpose_rows(part.data.floats(), part.row_stride, height, width, to + j * to_stride + i, to_stride);
    }
  }
}

HWY_INLINE void fetch(Upcoming& upcoming, int64_t lines) {
  if (upcoming.size == 0) return;
  Upcoming::Rows& rows = upcoming.list[upcoming.size - 1];
  for (; lines > 0 && rows.count > 0; --rows.count, rows.first += rows.stride) {
    for (int64_t at = 0; at < rows.bytes; at += kAlignment, --lines) hwy::Prefetch(rows.first + at);
  }
  if (rows.count == 0) --upcoming.size;
}

// The rows [begin, end) of a product that is kVectors wide, kRows at a time.
template <int kRows, int kVectors>
HWY_FLATTEN void multiply_rows(const Gemm& product, int64_t begin, int64_t end, Upcoming& upcoming) {
  const int64_t row_stride = product.a.row_stride, term_stride = product.a.column_stride;
  const int64_t b_stride = product.b.row_stride, c_stride = product.c_stride;
  const bool adds = static_cast<bool>(product.addend.data);
  for (int64_t row = begin; row < end; row += kRows) {
    fetch(upcoming, product.k * kVectors / 8);
    Vec sums[kRows][kVectors];
    HWY_UNROLL(24)
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = splat(0);
    const float* a = product.a.data.floats() + row * row_stride;
    const float* b = product.b.data.floats();
    int64_t steps = product.k;
    do {
      Vec b_row[kVectors];
      for (int j = 0; j < kVectors; ++j) b_row[j] = hn::LoadU(Floats(), b + j * kLanes);
      for (int i = 0; i < kRows; ++i) {
        const Vec factor = splat(a[i * row_stride]);
        for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(factor, b_row[j], sums[i][j]);
      }
      a += term_stride;
      b += b_stride;
    } while (--steps > 0);
    float* c = product.c.floats() + row * c_stride;
    HWY_UNROLL(24)
    for (int i = 0; i < kRows * kVectors; ++i) {
      const WholeVector at{i % kVectors * kLanes};
      const Vec sum = sums[i / kVectors][i % kVectors];
      at.store(adds ? hn::Add(sum, at.load(c)) : sum, c);
      if (i % kVectors == kVectors - 1) c += c_stride;
    }
  }
}

template <int... kIndex>
constexpr auto row_kernels(std::integer_sequence<int, kIndex...>) {
  return std::array{&multiply_rows<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

void multiply_cached(const Gemm& product, Upcoming& upcoming) {
  static constexpr auto kKernels = row_kernels(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  // A panel of b that is this deep stays in the L1 cache while the rows of a pass.
  constexpr int64_t kDeepest = 80;
  const int64_t depth = ceil_div(product.k, ceil_div(product.k, kDeepest));
  const int64_t rest = product.m % kTileRows, whole = product.m - rest;
  for (int64_t p = 0; p < product.k; p += depth) {
    // The panels are about equally wide, because a narrow one has too few sums to hide their latency.
    for (int64_t j = 0, left = ceil_div(product.n, kLanes); left > 0;) {
      const int64_t vectors = ceil_div(left, ceil_div(left, kTileVectors));
      const Gemm panel = product.terms(p, depth).columns(j, vectors * kLanes);
      kKernels[(kTileRows - 1) * kTileVectors + vectors - 1](panel, 0, whole, upcoming);
      if (rest > 0) kKernels[(rest - 1) * kTileVectors + vectors - 1](panel, whole, product.m, upcoming);
      j += vectors * kLanes;
      left -= vectors;
    }
  }
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(lay_out_rows);
HWY_EXPORT(lay_out_transposed);
HWY_EXPORT(multiply_cached);

void lay_out_rows(MatrixView from, int64_t rows, int64_t columns, float* to, int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(lay_out_rows)(from, rows, columns, to, to_stride);
}

void lay_out_transposed(MatrixView from, int64_t rows, int64_t columns, float* to, int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(lay_out_transposed)(from, rows, columns, to, to_stride);
}

void multiply_cached(const Gemm& product, Upcoming& upcoming) {
  HWY_DYNAMIC_DISPATCH(multiply_cached)(product, upcoming);
}

}  // namespace gradloom::cpu
#endif
