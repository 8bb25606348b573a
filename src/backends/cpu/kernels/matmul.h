#pragma once

#include "backends/cpu/kernels/float_ptr.h"

namespace gradloom::cpu {

// a is [batch,m,k], or [batch,k,m] if transposed; b is [batch,k,n], or [batch,n,k] if transposed; c is [batch,m,n].
struct MatmulShape {
  int64_t batch = 1, m, n, k;
  bool transpose_a = false, transpose_b = false;
  bool adds_matrix = false;  // the addend is shaped like c, and may be c itself; otherwise it is [n], for each row
  // Some rows of a as it is stored are left out, as op::kMaskedMatmul says. The batch must be 1.
  bool is_masked = false;
};

// c = a b + addend, cut into pieces that threads multiply independently. gemm.h says how 16-bit types round.
class Matmul {
 public:
  explicit Matmul(const MatmulShape& shape, DType c = DType::kF32);

  int64_t scratch_bytes() const;
  void run(ConstFloatPtr a, ConstFloatPtr b, FloatPtr c, void* scratch, ConstFloatPtr addend = {},
           const bool* kept = nullptr) const;

 private:
  // The lengths of one piece. Those at the far edges are shorter.
  struct Piece {
    int64_t m, n, k;
  };

  int64_t partials_bytes() const;
  int64_t piece_count(const Piece& piece) const;
  double estimated_time(const Piece& piece) const;

  MatmulShape shape_;
  int threads_;
  Piece piece_;
  int64_t packing_bytes_;  // for each thread
};

}  // namespace gradloom::cpu
