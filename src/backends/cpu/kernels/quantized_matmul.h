#pragma once

#include "backends/cpu/kernels/dequantize.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/matmul.h"

namespace gradloom::cpu {

// c = a b + addend, where b is quantized. Each thread unpacks a tile of b at a time, and multiplies by that while it is
// in the cache. The shape has no batch, and does not transpose a. gemm.h says how 16-bit types round.
class QuantizedMatmul {
 public:
  // With no more rows than this, unpacking is most of the work, and the rest is fastest in f32.
  static constexpr int64_t kFewRows = 2 * kGemmRowGrain;

  explicit QuantizedMatmul(const MatmulShape& shape, DType c = DType::kF32);

  int64_t scratch_bytes() const { return threads_ * (tile_bytes_ + sums_bytes_ + packing_bytes_); }
  void run(ConstFloatPtr a, const QuantizedMatrix& b, FloatPtr c, void* scratch, ConstFloatPtr addend = {}) const;

 private:
  void choose_pieces();
  void choose_tiles();
  // `panel` is at most a tile wide. It starts at this column of the whole product, and has no b yet.
  void multiply_panel(const Gemm& panel, const QuantizedMatrix& b, int64_t column, std::byte* scratch) const;

  MatmulShape shape_;
  int threads_ = 1;
  int64_t piece_m_ = 0, piece_n_ = 0;  // of c, for one job
  int64_t tile_n_ = 0, tile_k_ = 0;
  int64_t tile_bytes_ = 0, sums_bytes_ = 0, packing_bytes_ = 0;  // for each thread
};

}  // namespace gradloom::cpu
