// Goto and van de Geijn's blocking, mirrored for a row-major result. A block of b is packed into panels and stays in
// the L2 cache while each strip of a meets it. An operand is packed only if it must be converted, or is used often
// enough to repay the copy.
#include "backends/cpu/kernels/gemm_pack-inl.h"
#include "backends/cpu/kernels/gemm_tiles-inl.h"
#include "base/os/system.h"

#if defined(GRADLOOM_GEMM_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADLOOM_GEMM_BLOCKS_INL_H
#undef GRADLOOM_GEMM_BLOCKS_INL_H
#else
#define GRADLOOM_GEMM_BLOCKS_INL_H
#endif

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {

// Depths count words. They alone decide how a sum is rounded, so they are the same for every size of cache.
constexpr int64_t kBlockDepth = 256;
// A transposed a is packed this many rows at a time, in panels that are whole strips and whole vectors.
constexpr int64_t kBlockRows = 96;
constexpr int64_t kPanelRows = 48;

// With no more rows than this, b is read where it lies, in blocks so shallow that the next can be fetched meanwhile.
constexpr int64_t kFewRows = 8 * kGemmRowGrain;
constexpr int64_t kUnpackedDepth = 64;
// With no more columns than this, a transposed a is read where it lies.
constexpr int64_t kFewColumns = 4 * kTileColumns;

// A block of b takes half of the L2 cache.
HWY_INLINE int64_t block_columns() {
  constexpr int64_t kWidestTile = 64;
  return os::second_level_cache_bytes() / (2 * kBlockDepth * int64_t{sizeof(float)}) / kWidestTile * kWidestTile;
}

HWY_INLINE int64_t packing_floats(int64_t n, int64_t k) {
  const int64_t depth = std::min(k, kBlockDepth);
  return round_up((std::min(round_up(n, kLanes), block_columns()) + kBlockRows) * depth, kLineFloats);
}

HWY_INLINE int64_t carried_floats(int64_t m, int64_t n) {
  return std::min(m, kCarriedRows) * std::min(round_up(n, kTileColumns), block_columns());
}

template <class Term>
HWY_INLINE bool streams_b(const Gemm& product) {
  return !kIsHalf<Term> && product.b.data.is_f32() && product.b.column_stride == 1 && product.m <= kFewRows &&
         product.kept_terms == nullptr;
}

// Packs a factor of the block whose rows are its terms.
template <class Term>
HWY_INLINE void pack_factor(const Gemm& block, MatrixView factor, int64_t n, int64_t width, float* packed) {
  if (block.kept_terms != nullptr) return pack_listed_rows<Term>(factor, block.k, n, width, packed, block.kept_terms);
  pack_panels<Term>(factor, block.k, n, width, packed);
}

// The processor's own prefetcher follows a row only after it has missed a few times.
HWY_INLINE void prefetch_row_starts(MatrixView a, int64_t k) {
  const int64_t floats = std::min(k * a.data.width() / 4, 4 * kLineFloats);
  for (int i = 0; i < kTileRows; ++i) {
    for (int64_t p = 0; p < floats; p += kLineFloats) hwy::Prefetch(a.at(i, 0).as<float>() + p);
  }
}

// The words of the strip of a that starts at row i. The strips must be asked for in order.
template <class Term>
HWY_INLINE MatrixView strip_of_a(const Gemm& block, int64_t i, float* packed) {
  const MatrixView a = block.a.from(i, 0);
  if (a.column_stride == 1 && block.kept_terms == nullptr) {
    prefetch_row_starts(a.from(kTileRows, 0), block.k);
    return rows_as_words<Term>(a, std::min<int64_t>(kTileRows, block.m - i), block.k, packed);
  }
  if (!kIsHalf<Term> && a.data.is_f32() && block.n <= kFewColumns && block.kept_terms == nullptr) return a;
  if (i % kBlockRows == 0)
    pack_factor<Term>(block, a.transposed(), std::min(kBlockRows, block.m - i), kPanelRows, packed);
  const int64_t panel = i - i % kPanelRows;
  return {packed + panel % kBlockRows * words_for<Term>(block.k) + (i - panel), 1,
          round_up(std::min(kPanelRows, block.m - panel), kLanes)};
}

// A step prefetches one cache line, so the strips take turns at the lines across a panel of the next block.
HWY_INLINE Walk streaming_walk(const Gemm& block, int64_t strip) {
  const int64_t width = block.b.data.width();
  return {kTileColumns, block.b.at(block.k, strip * kLineFloats % kTileColumns).as<std::byte>(),
          block.b.row_stride * width, kTileColumns * width};
}

// Each tile prefetches one of a matrix's lines of adjacent elements, which are `length` long, starting with `line`.
HWY_INLINE Walk walk_along(MatrixView matrix, int64_t line, int64_t length, int64_t depth) {
  const int64_t width = matrix.data.width();
  const int64_t stride = (matrix.column_stride == 1 ? matrix.row_stride : matrix.column_stride) * width;
  return {kTileColumns * depth, matrix.data.as<std::byte>() + line * stride, ceil_div(length * width, depth), stride};
}

// The strips share the prefetching of what will be packed next, so that packing need not wait for memory.
template <class Term>
HWY_INLINE Walk packed_walk(const Gemm& block, const Gemm& next, int64_t strip) {
  constexpr int64_t kStrips = kBlockRows / kTileRows, kTerms = kTermsPerWord<Term>;
  const int64_t depth = words_for<Term>(block.k), tiles = std::max<int64_t>(1, block.n / kTileColumns);
  const bool is_transposed = block.a.column_stride != 1;
  if (is_transposed && strip % kStrips >= kStrips - kTerms) {
    const int64_t row = (strip / kStrips + 1) * kBlockRows, width = block.a.data.width();
    const MatrixView a = row < block.m ? block.a.from(row, 0) : next.a;
    return {kTileColumns * depth, a.at(0, strip % kTerms).as<std::byte>(), a.column_stride * width * kTerms,
            (kBlockRows * width + 32) / tiles};
  }
  const int64_t line = (is_transposed ? strip - strip / kStrips * kTerms : strip) * tiles;
  const bool by_rows = next.b.column_stride == 1;
  if (next.n > 0 && line < (by_rows ? next.k : next.n))
    return walk_along(next.b, line, by_rows ? next.n : next.k, depth);
  if (!is_transposed) return walk_along(block.a, (strip + 1) * kTileRows, block.k, depth);
  return {kTileColumns * depth, block.a.data.as<std::byte>(), 0, 0};
}

template <class Term>
void multiply_block(const Gemm& block, const Gemm& next, float* scratch) {
  // The columns in whole tiles, and the rest.
  Gemm body = block.columns(0, block.n - block.n % kTileColumns), edge = block.columns(body.n, kTileColumns);
  const bool streams = streams_b<Term>(block);
  const int64_t depth = words_for<Term>(block.k);
  float* packed_edge = scratch + body.n * depth;
  float* packed_a = packed_edge + round_up(edge.n, kLanes) * depth;
  if (!streams && body.n > 0) {
    pack_factor<Term>(block, body.b, body.n, kTileColumns, scratch);
    body.b = {scratch, kTileColumns};
  }
  if (streams ? edge.n % kLanes != 0 : edge.n > 0) {
    pack_factor<Term>(block, edge.b, edge.n, kTileColumns, packed_edge);
    edge.b = {packed_edge, round_up(edge.n, kLanes)};
  }

  for (int64_t i = 0, rows = 0, index = 0; i < block.m; i += rows, ++index) {
    while (block.kept_rows != nullptr && i < block.m && !block.kept_rows[i]) ++i;
    rows = std::min<int64_t>(kTileRows, block.m - i);
    if (block.kept_rows != nullptr)
      rows = std::find(block.kept_rows + i, block.kept_rows + i + rows, false) - (block.kept_rows + i);
    if (rows == 0) break;
    const MatrixView a = strip_of_a<Term>(block, i, packed_a);
    const Walk walk = streams ? streaming_walk(block, index) : packed_walk<Term>(block, next, index);
    for (const Gemm* part : {&body, &edge}) {
      if (part->n == 0) continue;
      Gemm strip = part->rows(i, rows);
      strip.a = a;
      strip.k = depth;
      multiply_any_strip<Term>(strip, walk);
    }
  }
}

// The length of blocks that cover `length` evenly.
HWY_INLINE int64_t even_block(int64_t length, int64_t longest) {
  return length <= longest ? length : ceil_div(length, ceil_div(length, longest));
}

template <class Term>
void multiply_blocks(const Gemm& product, void* scratch) {
  const int64_t width = round_up(even_block(product.n, block_columns()), kTileColumns);
  const int64_t deepest = streams_b<Term>(product) ? kUnpackedDepth : kBlockDepth;
  const int64_t depth = even_block(words_for<Term>(product.k), deepest) * kTermsPerWord<Term>;
  auto* packing = static_cast<float*>(scratch);
  for_each_block(product, width, depth, kTileRows, packing + packing_floats(product.n, product.k),
                 [&](const Gemm& block, const Gemm& next) HWY_ATTR { multiply_block<Term>(block, next, packing); });
}

}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
