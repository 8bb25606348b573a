#pragma once

#include <cstdint>

namespace gradloom::cpu {

// a is [batch,m,k], or [batch,k,m] if transposed; b is [batch,k,n], or [batch,n,k] if transposed; c is [batch,m,n].
struct MatmulShape {
  int64_t batch = 1, m, n, k;
  bool transpose_a = false, transpose_b = false;
};

// c = a b + bias, cut into pieces that threads multiply independently.
class Matmul {
 public:
  explicit Matmul(const MatmulShape& shape);

  int64_t scratch_bytes() const;
  // `bias` is [n], and is added to each row.
  void run(const float* a, const float* b, float* c, void* scratch, const float* bias = nullptr) const;

 private:
  // The lengths of one piece. Those at the far edges are shorter.
  struct Piece {
    int64_t m, n, k;
  };

  int64_t piece_count(const Piece& piece) const;
  double estimated_time(const Piece& piece) const;

  MatmulShape shape_;
  int threads_;
  Piece piece_;
  int64_t packing_bytes_;  // for each thread
};

}  // namespace gradloom::cpu
