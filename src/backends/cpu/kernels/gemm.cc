// Goto and van de Geijn's blocking, mirrored for a row-major result. A block of b is packed into panels and stays in
// the L2 cache. A strip of a few rows of a stays in L1 while it meets each panel, and their tile of c stays in
// registers. An operand is packed only if it is used often enough to repay the copy.
#include "backends/cpu/kernels/gemm.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/kernels/gemm_dots.h"
#include "backends/cpu/kernels/gemm_pack.h"
#include "base/tensor.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/gemm.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

// The tile takes three quarters of the vector registers, of which x86 has only 16 before AVX-512.
constexpr int kTileRows = kGemmRowGrain;
constexpr int kTileVectors = HWY_ARCH_X86 && kLanes < 16 ? 2 : 4;
constexpr int64_t kTileColumns = kTileVectors * kLanes;
constexpr int64_t kLineFloats = 16;

// A block of b takes half of the smallest L2 cache that is common beside these vectors.
constexpr int64_t kBlockRows = 16 * kGemmRowGrain;
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockColumns = kLanes < 16 ? 256 : 512;

// With no more rows than this, b is read where it lies, in blocks so shallow that the next can be fetched meanwhile.
constexpr int64_t kFewRows = 8 * kGemmRowGrain;
constexpr int64_t kUnpackedDepth = 64;
// With no more columns than this, a transposed a is read where it lies.
constexpr int64_t kFewColumns = 4 * kTileColumns;

// How a strip walks through b, in floats.
struct Walk {
  int64_t panel_stride;
  int64_t prefetch_distance;
};

template <int kRows, int kVectors, class Last>
HWY_INLINE void store_tile(const Vec (&sums)[kRows][kVectors], const Gemm& strip, int64_t column, Last last) {
  HWY_UNROLL(8)
  for (int i = 0; i < kRows; ++i) {
    const float* addend = strip.addend.from(i, column).data;
    float* c = strip.c + i * strip.c_stride + column;
    const auto store = [&](Vec sum, auto at)
                           HWY_ATTR { at.store(addend != nullptr ? hn::Add(sum, at.load(addend)) : sum, c); };
    for (int j = 0; j < kVectors - 1; ++j) store(sums[i][j], WholeVector{j * kLanes});
    store(sums[i][kVectors - 1], last);
  }
}

// A product of kRows rows, in tiles kVectors wide. Only the last vector of c may be partial, and b's is readable.
template <int kRows, int kVectors>
void multiply_strip(const Gemm& shared, Walk walk) {
  const Gemm strip = shared;  // which no store can alias
  constexpr int64_t kWidth = kVectors * kLanes, kLast = kWidth - kLanes;
  const float* panel = strip.b.data;
  for (int64_t column = 0; column < strip.n; column += kWidth, panel += walk.panel_stride) {
    Vec sums[kRows][kVectors];
    for (int i = 0; i < kRows; ++i) {
      for (int j = 0; j < kVectors; ++j) sums[i][j] = splat(0);
      for (int64_t j = 0; j < kWidth; j += kLineFloats) hwy::Prefetch(strip.c + i * strip.c_stride + column + j);
    }
    const float* a = strip.a.data;
    const float* b = panel;
    HWY_UNROLL(2)
    for (int64_t p = 0; p < strip.k; ++p, a += strip.a.column_stride, b += strip.b.row_stride) {
      hwy::Prefetch(b + walk.prefetch_distance);
      Vec b_row[kVectors];
      for (int j = 0; j < kVectors; ++j) b_row[j] = hn::LoadU(Floats(), b + j * kLanes);
      for (int i = 0; i < kRows; ++i) {
        const Vec a_element = splat(a[i * strip.a.row_stride]);
        for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(a_element, b_row[j], sums[i][j]);
      }
    }
    if (column + kWidth <= strip.n) {
      store_tile(sums, strip, column, WholeVector{kLast});
    } else {
      store_tile(sums, strip, column, PartialVector{kLast, static_cast<size_t>(strip.n - column - kLast)});
    }
  }
}

template <int... kIndex>
constexpr auto strip_kernels(std::integer_sequence<int, kIndex...>) {
  return std::array{&multiply_strip<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

// At most kTileRows rows, and either whole tiles of columns or less than one.
HWY_INLINE void multiply_any_strip(const Gemm& strip, Walk walk) {
  static constexpr auto kKernels = strip_kernels(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  kKernels[(strip.m - 1) * kTileVectors + (std::min(strip.n, kTileColumns) - 1) / kLanes](strip, walk);
}

bool streams_b(const Gemm& product) { return product.b.column_stride == 1 && product.m <= kFewRows; }

// The processor's own prefetcher follows a row only after it has missed a few times.
HWY_INLINE void prefetch_row_starts(MatrixView a, int64_t k) {
  for (int i = 0; i < kTileRows; ++i) {
    for (int64_t p = 0; p < std::min(k, 4 * kLineFloats); p += kLineFloats) hwy::Prefetch(a.at(i, p));
  }
}

void multiply_block(const Gemm& block, float* scratch) {
  // The columns in whole tiles, and the rest.
  Gemm body = block.columns(0, block.n - block.n % kTileColumns), edge = block.columns(body.n, kTileColumns);
  const bool streams = streams_b(block), packs_a = block.a.column_stride != 1 && block.n > kFewColumns;
  float* packed_edge = scratch + body.n * block.k;
  float* packed_a = packed_edge + round_up(edge.n, kLanes) * block.k;
  if (!streams) {
    pack_columns(body.b, block.k, body.n, kTileColumns, scratch);
    body.b = {scratch, kTileColumns};
  }
  if (!streams || edge.n % kLanes != 0) {
    pack_columns(edge.b, block.k, edge.n, kTileColumns, packed_edge);
    edge.b = {packed_edge, round_up(edge.n, kLanes)};
  }

  for (int64_t i = 0; i < block.m; i += kTileRows) {
    MatrixView a = block.a.from(i, 0);
    if (packs_a) {
      if (i % kBlockRows == 0) pack_rows(a, std::min(kBlockRows, block.m - i), block.k, packed_a);
      a = {packed_a + i % kBlockRows * block.k, 1, kTileRows};
    }
    if (a.column_stride == 1) prefetch_row_starts(a.from(kTileRows, 0), block.k);
    // A step prefetches one cache line, so the strips take turns at the lines across a panel of the next block.
    const Walk walk =
        streams ? Walk{kTileColumns, block.k * block.b.row_stride + i / kTileRows * kLineFloats % kTileColumns}
                : Walk{kTileColumns * block.k, 8 * kTileColumns};
    for (const Gemm* part : {&body, &edge}) {
      if (part->n == 0) continue;
      Gemm strip = part->rows(i, kTileRows);
      strip.a = a;
      multiply_any_strip(strip, walk);
    }
  }
}

// The length of blocks that cover `length` evenly.
int64_t even_block(int64_t length, int64_t longest) {
  return length <= longest ? length : ceil_div(length, ceil_div(length, longest));
}

void multiply_blocks(const Gemm& product, float* scratch) {
  const int64_t width = round_up(even_block(product.n, kBlockColumns), kTileColumns);
  const int64_t depth = even_block(product.k, streams_b(product) ? kUnpackedDepth : kBlockDepth);
  for (int64_t j = 0; j < product.n; j += width) {
    for (int64_t p = 0; p < product.k; p += depth) multiply_block(product.columns(j, width).terms(p, depth), scratch);
  }
}

// Dot products suit a result with few rows or columns, if they are long enough to repay their sums across the lanes.
bool suits_dots(const Gemm& product) {
  if (product.a.column_stride != 1 || product.b.row_stride != 1) return false;
  const int64_t vectors = product.k / kLanes;
  const bool saves_packing = product.b.column_stride != 1 && product.m <= 2 * kGemmRowGrain && vectors >= 2 * product.m;
  const bool saves_lanes = 2 * product.n < kLanes && vectors >= 2 * product.n;
  return saves_packing || saves_lanes;
}

void gemm(const Gemm& product, void* scratch) {
  if (suits_dots(product)) {
    gemm_by_dots(product);
  } else {
    multiply_blocks(product, static_cast<float*>(scratch));
  }
}

int64_t scratch_floats(int64_t n, int64_t k) {
  return (std::min(round_up(n, kLanes), kBlockColumns) + kBlockRows) * std::min(k, kBlockDepth);
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(gemm);
HWY_EXPORT(scratch_floats);

int64_t gemm_scratch_bytes(int64_t n, int64_t k) {
  return round_up(HWY_DYNAMIC_DISPATCH(scratch_floats)(n, k) * int64_t{sizeof(float)}, kAlignment);
}

void gemm(const Gemm& product, void* scratch) { HWY_DYNAMIC_DISPATCH(gemm)(product, scratch); }

}  // namespace gradloom::cpu
#endif
