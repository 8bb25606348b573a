#include "backends/cpu/kernels/gemm_dots.h"

#include <algorithm>

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/gemm_dots.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

// Short enough that a tile's operands stay in cache for the next, and that rounding error stays small.
constexpr int64_t kBlockDepth = 2048;

// A tile that is smaller than kRows by kColumns repeats its last row and column, and drops those results.
template <int kRows, int kColumns>
HWY_INLINE void multiply_tile(const Gemm& tile) {
  const float* rows[kRows];
  const float* columns[kColumns];
  for (int i = 0; i < kRows; ++i) rows[i] = tile.a.at(std::min<int64_t>(i, tile.m - 1), 0).floats();
  for (int j = 0; j < kColumns; ++j) columns[j] = tile.b.at(0, std::min<int64_t>(j, tile.n - 1)).floats();
  Vec sums[kRows * kColumns];
  for (Vec& sum : sums) sum = splat(0);
  for_each_vector(tile.k, [&](auto at) HWY_ATTR {
    Vec b[kColumns];
    for (int j = 0; j < kColumns; ++j) b[j] = at.load(columns[j]);
    for (int i = 0; i < kRows; ++i) {
      const Vec a = at.load(rows[i]);
      for (int j = 0; j < kColumns; ++j) sums[i * kColumns + j] = hn::MulAdd(a, b[j], sums[i * kColumns + j]);
    }
  });
  float dots[kRows * kColumns];
  HWY_UNROLL(16)
  for (int i = 0; i < kRows * kColumns; ++i) dots[i] = hn::ReduceSum(Floats(), sums[i]);
  for (int64_t i = 0; i < tile.m; ++i) {
    for (int64_t j = 0; j < tile.n; ++j) {
      const float addend = tile.addend.data ? *tile.addend.at(i, j).floats() : 0;
      tile.c.floats()[i * tile.c_stride + j] = dots[i * kColumns + j] + addend;
    }
  }
}

template <int kRows, int kColumns>
void multiply_tiles(const Gemm& product) {
  for (int64_t p = 0; p < product.k; p += kBlockDepth) {
    const Gemm block = product.terms(p, kBlockDepth);
    for (int64_t j = 0; j < block.n; j += kColumns) {
      const Gemm panel = block.columns(j, kColumns);
      for (int64_t i = 0; i < block.m; i += kRows) multiply_tile<kRows, kColumns>(panel.rows(i, kRows));
    }
  }
}

void gemm_by_dots(const Gemm& product) {
  if (product.m == 1) {
    multiply_tiles<1, 4>(product);
  } else if (product.n == 1) {
    multiply_tiles<4, 1>(product);
  } else {
    multiply_tiles<4, 3>(product);
  }
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(gemm_by_dots);

void gemm_by_dots(const Gemm& product) { HWY_DYNAMIC_DISPATCH(gemm_by_dots)(product); }

}  // namespace gradloom::cpu
#endif
