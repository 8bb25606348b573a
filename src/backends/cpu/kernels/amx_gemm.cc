// A block of b is packed into panels and stays in the L2 cache, while each strip of a is packed, stays in the L1 cache
// and meets them all. Terms are padded with zeros to whole tiles. Rows and columns are padded with anything, since
// their sums are dropped.
#include "backends/cpu/kernels/amx_gemm.h"

#include "backends/cpu/kernels/cached_product.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/amx_gemm.cc"
#include "backends/cpu/kernels/gemm_pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kTileTerms = 2 * kAmxSide;
constexpr int64_t kBlockTerms = 512, kBlockColumns = 512;

int64_t padded_words(int64_t terms) { return round_up(std::min(terms, kBlockTerms), kTileTerms) / 2; }
int64_t padded_columns(int64_t n) { return round_up(std::min(n, kBlockColumns), kSquareSide); }

// A block of b, a strip of a, and that strip before it is transposed.
int64_t packing_floats(int64_t n, int64_t k) { return (padded_columns(n) + 2 * kSquareSide) * padded_words(k); }
bool carries(int64_t k, DType c) { return is_half(c) && k > kBlockTerms; }

int64_t scratch_floats(int64_t m, int64_t n, int64_t k, DType c) {
  return packing_floats(n, k) + (carries(k, c) ? std::min(m, kCarriedRows) * padded_columns(n) : 0);
}

int64_t panel_stride(int64_t columns) { return round_up(std::min(columns, kSquareSide), kLanes); }

void pack_padded_panels(MatrixView b, int64_t k, int64_t n, float* packed) {
  if (k % kTileTerms == 0) return pack_panels<BFloat16>(b, k, n, kSquareSide, packed);
  for (int64_t j = 0; j < n; j += kSquareSide, packed += kSquareSide * padded_words(k)) {
    const int64_t stride = panel_stride(n - j);
    pack_panels<BFloat16>(b.from(0, j), k, std::min(kSquareSide, n - j), kSquareSide, packed);
    std::fill(packed + words_for<BFloat16>(k) * stride, packed + padded_words(k) * stride, 0.0F);
  }
}

void pack_strip(MatrixView a, int64_t m, int64_t k, float* strip) {
  const int64_t depth = padded_words(k);
  if (a.column_stride == 1) {
    for (int64_t i = 0; i < m; ++i) std::fill_n(strip + (i + 1) * depth - kAmxSide, kAmxSide, 0.0F);
    copy_rows(a.data, a.row_stride, {strip, DType::kBF16}, 2 * depth, m, k);
  } else {
    float* panel = strip + kSquareSide * depth;
    pack_padded_panels(a.transposed(), k, m, panel);
    lay_out_transposed({panel, panel_stride(m)}, depth, m, strip, depth);
  }
}

void store_square(const float* sums, const Gemm& square) {
  with_type(square.c, [&](auto* c) HWY_ATTR {
    with_type(square.addend.data, [&](const auto* addend) HWY_ATTR {
      const int64_t rows = square.m, c_stride = square.c_stride, addend_stride = square.addend.row_stride;
      for_each_vector(square.n, [&](auto at) HWY_ATTR {
        for (int64_t i = 0; i < rows; ++i) {
          const Vec sum = WholeVector{at.begin}.load(sums + i * kSquareSide);
          at.store(addend != nullptr ? hn::Add(sum, at.load(addend + i * addend_stride)) : sum, c + i * c_stride);
        }
      });
    });
  });
}

void multiply_block(const TileUnit& unit, const Gemm& block, float* panels) {
  const int64_t depth = padded_words(block.k);
  float* strip = panels + padded_columns(block.n) * depth;
  alignas(64) float sums[kSquareSide * kSquareSide];
  pack_padded_panels(block.b, block.k, block.n, panels);
  for (int64_t i = 0; i < block.m; i += kSquareSide) {
    const Gemm rows = block.rows(i, kSquareSide);
    pack_strip(rows.a, rows.m, rows.k, strip);
    for (int64_t j = 0; j < block.n; j += kSquareSide) {
      const Gemm square = rows.columns(j, kSquareSide);
      for (int64_t row = 0; row < square.m; ++row) {
        for (const int64_t column : {int64_t{0}, square.n - 1}) {
          hwy::Prefetch((square.c + (row * square.c_stride + column)).as<std::byte>());
        }
      }
      unit.multiply({depth, strip, panels + j * depth, panel_stride(square.n), sums});
      store_square(sums, square);
    }
  }
}

void multiply_on_tiles(const TileUnit& unit, const Gemm& product, float* scratch) {
  unit.begin();
  for_each_block(product, padded_columns(product.n), kBlockTerms, kSquareSide,
                 scratch + packing_floats(product.n, product.k),
                 [&](const Gemm& block, const Gemm& /*next*/) HWY_ATTR { multiply_block(unit, block, scratch); });
  unit.end();
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(scratch_floats);
HWY_EXPORT(multiply_on_tiles);

int64_t amx_gemm_scratch_bytes(int64_t m, int64_t n, int64_t k, DType c) {
  return HWY_DYNAMIC_DISPATCH(scratch_floats)(m, n, k, c) * int64_t{sizeof(float)};
}

void amx_gemm(const TileUnit& unit, const Gemm& product, void* scratch) {
  HWY_DYNAMIC_DISPATCH(multiply_on_tiles)(unit, product, static_cast<float*>(scratch));
}

}  // namespace gradloom::cpu
#endif
