#include "backends/cpu/kernels/matmul.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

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

// What is left of the product where no term is kept.
void copy_addend(const Gemm& product) {
  for (int64_t i = 0; i < product.m; ++i) {
    if (product.kept_rows != nullptr && product.kept_rows[i]) continue;
    const FloatPtr row = product.c + i * product.c_stride;
    if (!product.addend.data) {
      std::memset(row.as<void>(), 0, product.n * row.width());
    } else if (product.addend.at(i, 0).as<void>() != row.as<void>()) {
      copy_floats(product.addend.at(i, 0), row, product.n);
    }
  }
}

// Where a part begins, if all the parts are to have as many of the kept rows.
int64_t first_row(std::span<const bool> kept, int64_t part, int64_t parts) {
  if (part == parts) return std::ssize(kept);
  int64_t row = 0;
  for (int64_t before = std::ranges::count(kept, true) * part / parts; before > 0; ++row) before -= kept[row] ? 1 : 0;
  return row;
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
  packing_bytes_ = gemm_scratch_bytes(shape.is_masked ? shape.m : piece_.m, piece_.n, piece_.k, results);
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

// If k is cut, a whole c for each of its parts.
int64_t Matmul::partials_bytes() const {
  const int64_t k_parts = ceil_div(shape_.k, piece_.k);
  return k_parts > 1 ? k_parts * shape_.batch * shape_.m * shape_.n * int64_t{sizeof(float)} : 0;
}

// Each thread's space for packing, then the partial results, and then the list of kept terms.
int64_t Matmul::scratch_bytes() const {
  const int64_t listed = shape_.is_masked && shape_.transpose_a ? shape_.k : 0;
  return threads_ * packing_bytes_ + partials_bytes() + listed * int64_t{sizeof(std::int32_t)};
}

void Matmul::run(ConstFloatPtr a, ConstFloatPtr b, FloatPtr c, void* scratch, ConstFloatPtr addend,
                 const bool* kept) const {
  const int64_t m = shape_.m, n = shape_.n, k = shape_.k;
  const int64_t m_parts = ceil_div(m, piece_.m), n_parts = ceil_div(n, piece_.n), k_parts = ceil_div(k, piece_.k);
  const int64_t pieces = piece_count(piece_), c_size = shape_.batch * m * n;
  auto* packing = static_cast<std::byte*>(scratch);
  const FloatPtr results = k_parts > 1 ? reinterpret_cast<float*>(packing + threads_ * packing_bytes_) : c;

  const int64_t flags = shape_.transpose_a ? k : m;
  if (kept != nullptr && std::find(kept, kept + flags, false) == kept + flags) kept = nullptr;
  const bool as_row = n == 1 && shape_.transpose_a && !addend && kept == nullptr;
  auto* const terms = reinterpret_cast<std::int32_t*>(packing + threads_ * packing_bytes_ + partials_bytes());
  int64_t term_count = 0;
  for (std::int32_t p = 0; kept != nullptr && shape_.transpose_a && p < k; ++p) {
    if (kept[p]) terms[term_count++] = p;
  }

  parallel_jobs(threads_, pieces, [&](int64_t index, int64_t /*previous*/, int thread) {
    const int64_t j = index % n_parts * piece_.n, m_part = index / n_parts % m_parts;
    const int64_t k_part = index / (n_parts * m_parts) % k_parts;
    const int64_t sample = index / (n_parts * m_parts * k_parts);
    const MatrixView left = view(a + sample * m * k, m, k, shape_.transpose_a);
    const MatrixView right = view(b + sample * k * n, k, n, shape_.transpose_b);
    const MatrixView added = shape_.adds_matrix ? MatrixView{addend + sample * m * n, n} : MatrixView{addend, 0};
    Gemm piece{m, n, k, left, right, results + (k_part * c_size + sample * m * n), n, added};
    Interval rows = {m_part * piece_.m, (m_part + 1) * piece_.m}, sum = {k_part * piece_.k, (k_part + 1) * piece_.k};
    Interval listed;
    if (kept != nullptr && shape_.transpose_a) {
      listed = Interval::share(term_count, k_part, k_parts);
      sum.begin = listed.empty() ? 0 : terms[listed.begin];
    } else if (kept != nullptr) {
      piece.kept_rows = kept;
      const std::span all(kept, m);
      rows = {first_row(all, m_part, m_parts), first_row(all, m_part + 1, m_parts)};
    }
    piece = piece.rows(rows.begin, rows.size()).columns(j, piece_.n).terms(sum.begin, sum.size());
    piece.addend = k_part > 0 ? MatrixView() : added.from(rows.begin, j);
    if (kept != nullptr && listed.empty()) copy_addend(piece);
    if (kept != nullptr && shape_.transpose_a) {
      piece.k = listed.size();
      piece.kept_terms = terms + listed.begin;
    }
    if (piece.m > 0 && piece.k > 0) gemm(as_row ? transposed(piece) : piece, packing + thread * packing_bytes_);
  });
  if (k_parts > 1) sum_partials(results.floats(), k_parts, c_size, c, c_size);
}

}  // namespace gradloom::cpu
