#include "backends/cpu/kernels/quantized_matmul.h"

#include <limits>

#include "backends/cpu/kernels/parallel.h"
#include "base/tensor.h"

namespace gradloom::cpu {
namespace {

// A whole number of the usual blocks of codes.
constexpr int64_t kTermGrain = 2 * QuantizedTile::kColumnGrain;
// A whole number of gemm's register tiles, on every instruction set.
constexpr int64_t kPanelGrain = 64;
// A tile and gemm's packed copy of it fit the L2 cache together.
constexpr int64_t kTileSide = 256;
// With few rows a tile is read only once, so it is a few long rows of codes, which fit the L1 cache.
constexpr int64_t kThinTileRows = 8;
// This many rows repay the unpacking, and more would push their sums out of the cache.
constexpr int64_t kMaxPieceRows = 1024;
// In multiply-adds: the times to fetch an element of a, to unpack and pack one of b, and to wake a thread.
constexpr double kFetchTime = 8;
constexpr double kUnpackTime = 16;
constexpr double kWakeTime = 4 * kWorkPerThread;

// The length of the parts when `length` is cut evenly into at most `parts`, at multiples of `grain`.
int64_t part_length(int64_t length, int64_t parts, int64_t grain) { return round_up(ceil_div(length, parts), grain); }

double time_per_term(int64_t m, int64_t n) {
  const auto rows = static_cast<double>(m), columns = static_cast<double>(n);
  return rows * columns + kFetchTime * rows + kUnpackTime * columns;
}

int64_t aligned_floats(int64_t count) { return round_up(count * int64_t{sizeof(float)}, kAlignment); }

}  // namespace

QuantizedMatmul::QuantizedMatmul(const MatmulShape& shape, DType c) : shape_(shape) {
  choose_pieces();
  choose_tiles();
  tile_bytes_ = aligned_floats(tile_n_ * tile_k_);
  sums_bytes_ = is_half(c) && tile_k_ < shape.k ? aligned_floats(piece_m_ * tile_n_) : 0;
  packing_bytes_ = gemm_scratch_bytes(piece_m_, tile_n_, tile_k_, c);
}

// Threads that share columns unpack the same tiles, so the rows are cut only where that keeps more of them busy.
void QuantizedMatmul::choose_pieces() {
  const double time = time_per_term(shape_.m, shape_.n) * static_cast<double>(shape_.k);
  const auto threads = static_cast<int64_t>(std::clamp<double>(time / kWakeTime, 1, thread_count()));
  const int64_t least_m_parts = ceil_div(shape_.m, kMaxPieceRows);
  double best = std::numeric_limits<double>::infinity();
  for (int64_t n_parts = threads; n_parts > 0; --n_parts) {
    const int64_t m = part_length(shape_.m, round_up(least_m_parts, threads / n_parts), kGemmRowGrain);
    const int64_t n = part_length(shape_.n, n_parts, kPanelGrain);
    const int64_t pieces = ceil_div(shape_.m, m) * ceil_div(shape_.n, n);
    const double estimate = static_cast<double>(ceil_div(pieces, threads)) * time_per_term(m, n);
    if (estimate >= best) continue;
    best = estimate;
    piece_m_ = m;
    piece_n_ = n;
    threads_ = static_cast<int>(std::min(threads, pieces));
  }
}

void QuantizedMatmul::choose_tiles() {
  const auto even = [](int64_t length, int64_t longest, int64_t grain) {
    return part_length(length, ceil_div(length, longest), grain);
  };
  const bool is_thin = shape_.m <= kFewRows;
  const int64_t longest = is_thin ? QuantizedTile::kMaxColumns : kTileSide;
  tile_n_ = is_thin && shape_.transpose_b ? kThinTileRows : even(piece_n_, longest, kPanelGrain);
  tile_k_ = is_thin && !shape_.transpose_b ? kThinTileRows : even(shape_.k, longest, kTermGrain);
}

void QuantizedMatmul::multiply_panel(const Gemm& panel, const QuantizedMatrix& b, int64_t column,
                                     std::byte* scratch) const {
  auto* floats = reinterpret_cast<float*>(scratch);
  auto* sums = reinterpret_cast<float*>(scratch + tile_bytes_);
  for (int64_t p = 0; p < panel.k; p += tile_k_) {
    Gemm block = panel.terms(p, tile_k_);
    if (shape_.transpose_b) {
      dequantize_tile(b, {column, p, block.n, block.k}, floats, tile_k_);
      block.b = {floats, 1, tile_k_};
    } else {
      dequantize_tile(b, {p, column, block.k, block.n}, floats, tile_n_);
      block.b = {floats, tile_n_, 1};
    }
    // A 16-bit c is rounded once, so its sums pass from tile to tile in f32.
    if (sums_bytes_ > 0 && p > 0) block.addend = {sums, tile_n_};
    if (sums_bytes_ > 0 && p + tile_k_ < panel.k) {
      block.c = sums;
      block.c_stride = tile_n_;
    }
    gemm(block, scratch + tile_bytes_ + sums_bytes_);
  }
}

void QuantizedMatmul::run(ConstFloatPtr a, const QuantizedMatrix& b, FloatPtr c, void* scratch,
                          ConstFloatPtr addend) const {
  const int64_t m = shape_.m, n = shape_.n, k = shape_.k, n_parts = ceil_div(n, piece_n_);
  const Gemm whole{m, n, k, {a, k}, {}, c, n, {addend, shape_.adds_matrix ? n : 0}};
  parallel_jobs(threads_, ceil_div(m, piece_m_) * n_parts, [&](int64_t job, int64_t /*previous*/, int thread) {
    const int64_t first = job % n_parts * piece_n_;
    const Gemm piece = whole.rows(job / n_parts * piece_m_, piece_m_).columns(first, piece_n_);
    std::byte* own = static_cast<std::byte*>(scratch) + thread * (scratch_bytes() / threads_);
    for (int64_t j = 0; j < piece.n; j += tile_n_) multiply_panel(piece.columns(j, tile_n_), b, first + j, own);
  });
}

}  // namespace gradloom::cpu
