#include "backends/cpu/kernels/matmul.h"

#include <algorithm>
#include <cstddef>

#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/parallel.h"

namespace gradloom::cpu {
namespace {

// Times are in multiply-adds. These are to fetch and pack one element, and to wake the threads.
constexpr int64_t kElementTime = 16;
constexpr int64_t kForkTime = 4 * kWorkPerThread;

double serial_time(int64_t m, int64_t n, int64_t k) {
  return static_cast<double>(m * n) * static_cast<double>(k) +
         static_cast<double>(kElementTime * (m * k + k * n + m * n));
}

int product_threads(const MatmulShape& shape) {
  const double time = static_cast<double>(shape.batch) * serial_time(shape.m, shape.n, shape.k);
  return static_cast<int>(std::clamp<double>(time / kForkTime, 1, thread_count()));
}

// The length of the pieces when `length` is cut into at most `parts`, at multiples of `grain`.
int64_t cut(int64_t length, int64_t parts, int64_t grain) {
  return std::min(length, round_up(ceil_div(length, parts), grain));
}

MatrixView view(ConstFloatPtr data, int64_t rows, int64_t columns, bool transposed) {
  return transposed ? MatrixView{data, 1, rows} : MatrixView{data, columns, 1};
}

// A column of results is also a row, and as a row it fills the lanes.
Gemm transposed(const Gemm& column) {
  return {1, column.m, column.k, column.b.transposed(), column.a.transposed(), column.c, column.m};
}

}  // namespace

Matmul::Matmul(const MatmulShape& shape, DType c)
    : shape_(shape), threads_(product_threads(shape)), piece_{shape.m, shape.n, shape.k} {
  for (int k_parts = 1; k_parts <= threads_; ++k_parts) {
    for (int n_parts = 1; k_parts * n_parts <= threads_; ++n_parts) {
      for (int m_parts = 1; k_parts * n_parts * m_parts <= threads_; ++m_parts) {
        const Piece piece{cut(shape.m, m_parts, kGemmRowGrain), cut(shape.n, n_parts, kGemmColumnGrain),
                          cut(shape.k, k_parts, kGemmColumnGrain)};
        if (estimated_time(piece) < estimated_time(piece_)) piece_ = piece;
      }
    }
  }
  threads_ = static_cast<int>(std::min<int64_t>(threads_, piece_count(piece_)));
  const DType results = piece_.k < shape.k ? DType::kF32 : c;
  packing_bytes_ = gemm_scratch_bytes(piece_.m, piece_.n, piece_.k, results);
  // A column may run as a row.
  if (shape.n == 1) packing_bytes_ = std::max(packing_bytes_, gemm_scratch_bytes(1, piece_.m, piece_.k, results));
}

int64_t Matmul::piece_count(const Piece& piece) const {
  return shape_.batch * ceil_div(shape_.m, piece.m) * ceil_div(shape_.n, piece.n) * ceil_div(shape_.k, piece.k);
}

double Matmul::estimated_time(const Piece& piece) const {
  const auto rounds = static_cast<double>(ceil_div(piece_count(piece), threads_));
  const double products = rounds * serial_time(piece.m, piece.n, piece.k);
  if (piece.k == shape_.k) return products;
  // Partial results travel from one core's cache to another's.
  return products + kForkTime + rounds * static_cast<double>(4 * kElementTime * piece.m * piece.n);
}

// Each thread's space for packing, and then, if k is cut, a whole c for each of its parts.
int64_t Matmul::scratch_bytes() const {
  const int64_t k_parts = ceil_div(shape_.k, piece_.k);
  const int64_t partials = k_parts > 1 ? k_parts * shape_.batch * shape_.m * shape_.n : 0;
  return threads_ * packing_bytes_ + partials * int64_t{sizeof(float)};
}

void Matmul::run(ConstFloatPtr a, ConstFloatPtr b, FloatPtr c, void* scratch, ConstFloatPtr addend) const {
  const int64_t m = shape_.m, n = shape_.n, k = shape_.k;
  const int64_t m_parts = ceil_div(m, piece_.m), n_parts = ceil_div(n, piece_.n), k_parts = ceil_div(k, piece_.k);
  const int64_t pieces = piece_count(piece_), c_size = shape_.batch * m * n;
  const bool as_row = n == 1 && shape_.transpose_a && !addend;
  auto* packing = static_cast<std::byte*>(scratch);
  const FloatPtr results = k_parts > 1 ? reinterpret_cast<float*>(packing + threads_ * packing_bytes_) : c;

  parallel_jobs(threads_, pieces, [&](int64_t index, int64_t /*previous*/, int thread) {
    const int64_t j = index % n_parts * piece_.n;
    const int64_t i = index / n_parts % m_parts * piece_.m;
    const int64_t k_part = index / (n_parts * m_parts) % k_parts, p = k_part * piece_.k;
    const int64_t sample = index / (n_parts * m_parts * k_parts);
    const MatrixView left = view(a + sample * m * k, m, k, shape_.transpose_a);
    const MatrixView right = view(b + sample * k * n, k, n, shape_.transpose_b);
    const MatrixView added = shape_.adds_matrix ? MatrixView{addend + sample * m * n, n} : MatrixView{addend, 0};
    const Gemm whole{m, n, k, left, right, results + (k_part * c_size + sample * m * n), n, added};
    Gemm piece = whole.rows(i, piece_.m).columns(j, piece_.n).terms(p, piece_.k);
    if (k_part > 0) piece.addend = {};
    gemm(as_row ? transposed(piece) : piece, packing + thread * packing_bytes_);
  });
  if (k_parts > 1) sum_partials(results.floats(), k_parts, c_size, c, c_size);
}

}  // namespace gradloom::cpu
