// Goto and van de Geijn's blocking, for row-major results. A block of b is packed into panels and stays in the L2
// cache. A few rows of a stay in L1 while they meet each panel, and their tile of c stays in registers.
#include "backends/cpu/kernels/gemm.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/shape.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/gemm.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

// The tile takes three quarters of the vector registers.
constexpr int kTileRows = kGemmRowGrain;
constexpr int kTileVectors = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 2 : 4;
constexpr int64_t kTileColumns = kTileVectors * kLanes;

constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockColumns = kLanes >= 16 ? 512 : 256;

// A product of kRows rows and at most kVectors vectors of columns. The rows of b are readable to a whole vector.
template <int kRows, int kVectors>
void multiply_tile(const Gemm& tile) {
  Vec sums[kRows][kVectors];
  for (auto& row : sums) {
    for (Vec& sum : row) sum = splat(0);
  }
  const float* a = tile.a.data;
  const float* b = tile.b.data;
  for (int64_t step = tile.k; step > 0; --step, a += tile.a.column_stride, b += tile.b.row_stride) {
    Vec b_row[kVectors];
    for (int j = 0; j < kVectors; ++j) b_row[j] = hn::LoadU(Floats(), b + j * kLanes);
    for (int i = 0; i < kRows; ++i) {
      const Vec a_element = splat(a[i * tile.a.row_stride]);
      for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(a_element, b_row[j], sums[i][j]);
    }
  }

  const Gemm out = tile;  // a vector store may alias anything that is not a local
  const auto finish = [&](int j, auto at) HWY_ATTR __attribute__((always_inline)) {
    if (out.addend.data != nullptr) {
      HWY_UNROLL(8)
      for (int i = 0; i < kRows; ++i) sums[i][j] = hn::Add(sums[i][j], at.load(out.addend.at(i, 0)));
    }
    HWY_UNROLL(8)
    for (int i = 0; i < kRows; ++i) at.store(sums[i][j], out.c + i * out.c_stride);
  };
  constexpr int kLast = kVectors - 1;
  HWY_UNROLL(8)
  for (int j = 0; j < kLast; ++j) finish(j, WholeVector{j * kLanes});
  if (out.n == kVectors * kLanes) {
    finish(kLast, WholeVector{kLast * kLanes});
  } else {
    finish(kLast, PartialVector{kLast * kLanes, static_cast<size_t>(out.n - kLast * kLanes)});
  }
}

template <int... kIndex>
constexpr auto tile_kernels(std::integer_sequence<int, kIndex...>) {
  return std::array{&multiply_tile<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

void multiply_any_tile(const Gemm& tile) {
  static constexpr auto kKernels = tile_kernels(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  kKernels[(tile.m - 1) * kTileVectors + (tile.n - 1) / kLanes](tile);
}

// Copies b[k,n] to `panel`, whose rows are padded with zeros to whole vectors.
void pack_panel(MatrixView b, int64_t k, int64_t n, float* panel) {
  const int64_t width = round_up(n, kLanes);
  for (int64_t p = 0; p < k; ++p) {
    for (int64_t j = 0; j < width; ++j) panel[p * width + j] = j < n ? *b.at(p, j) : 0;
  }
}

void multiply(const Gemm& product, void* scratch) {
  auto* packed_b = static_cast<float*>(scratch);
  for (int64_t j0 = 0; j0 < product.n; j0 += kBlockColumns) {
    const int64_t n = std::min(kBlockColumns, product.n - j0);
    for (int64_t p = 0; p < product.k; p += kBlockDepth) {
      const int64_t k = std::min(kBlockDepth, product.k - p);
      const MatrixView addend = p == 0 ? product.addend : MatrixView{product.c, product.c_stride};
      for (int64_t j = 0; j < n; j += kTileColumns) {
        pack_panel(product.b.from(p, j0 + j), k, std::min(kTileColumns, n - j), packed_b + j * k);
      }
      for (int64_t i = 0; i < product.m; i += kTileRows) {
        for (int64_t j = 0; j < n; j += kTileColumns) {
          const int64_t columns = std::min(kTileColumns, n - j);
          multiply_any_tile({.m = std::min<int64_t>(kTileRows, product.m - i),
                             .n = columns,
                             .k = k,
                             .a = product.a.from(i, p),
                             .b = {packed_b + j * k, round_up(columns, kLanes)},
                             .c = product.c + i * product.c_stride + j0 + j,
                             .c_stride = product.c_stride,
                             .addend = addend.from(i, j0 + j)});
        }
      }
    }
  }
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(multiply);

int64_t gemm_scratch_bytes(int64_t n, int64_t k) {
  return std::min<int64_t>(round_up(n, 16), 512) * std::min<int64_t>(k, 256) * int64_t{sizeof(float)};
}

void gemm(const Gemm& product, void* scratch) { HWY_DYNAMIC_DISPATCH(multiply)(product, scratch); }

}  // namespace gradloom::cpu
#endif
