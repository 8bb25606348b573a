// A sum of squares in float loses the variance when the mean is large. So each block of rows is measured from its own
// first row, which is near the mean, and the blocks are put together in double.
#include "backends/cpu/kernels/moments.h"

#include "backends/cpu/kernels/parallel.h"
#include "base/tensor.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/moments.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

template <int kRows>
HWY_INLINE void add_rows(const auto* rows, const float* origin, int64_t columns, float* sums, float* squares) {
  for_each_vector(columns, [&](auto at) HWY_ATTR {
    const Vec zero_point = at.load(origin);
    Vec sum = at.load(sums), square = at.load(squares);
    for (int i = 0; i < kRows; ++i) {
      const Vec deviation = hn::Sub(at.load(rows + i * columns), zero_point);
      sum = hn::Add(sum, deviation);
      square = hn::MulAdd(deviation, deviation, square);
    }
    at.store(sum, sums);
    at.store(square, squares);
  });
}

// Adds the rows' sums and sums of squares to `totals`, which is [2, columns]. `partial` is [3, columns].
void add_block(ConstFloatPtr block, int64_t rows, int64_t columns, float* partial, double* totals) {
  const float* origins = read_f32(block, columns, partial + 2 * columns);
  std::fill_n(partial, 2 * columns, 0.0F);
  with_type(block, [&](const auto* x) HWY_ATTR {
    int64_t row = 0;
    for (; row + 4 <= rows; row += 4) add_rows<4>(x + row * columns, origins, columns, partial, partial + columns);
    for (; row < rows; ++row) add_rows<1>(x + row * columns, origins, columns, partial, partial + columns);
  });
  for (int64_t j = 0; j < columns; ++j) {
    const double origin = origins[j], sum = partial[j], count = static_cast<double>(rows);
    totals[j] += sum + count * origin;
    totals[columns + j] += partial[columns + j] + origin * (2 * sum + count * origin);
  }
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {
namespace {

HWY_EXPORT(add_block);

constexpr int64_t kBlockRows = 64;

// Two doubles and three floats for each column.
int64_t doubles_per_thread(int64_t columns) { return round_up(4 * columns, kAlignment / sizeof(double)); }

}  // namespace

int64_t moments_scratch_bytes(int64_t columns) {
  return thread_count() * doubles_per_thread(columns) * int64_t{sizeof(double)};
}

void moments(ConstFloatPtr x, int64_t rows, int64_t columns, float* mean, float* variance, void* scratch) {
  const int64_t stride = doubles_per_thread(columns);
  const int threads = thread_count();
  auto* totals = static_cast<double*>(scratch);
  std::fill_n(totals, threads * stride, 0.0);
  parallel_for(rows, columns, [&](int64_t begin, int64_t end, int thread) {
    double* own = totals + thread * stride;
    for (int64_t row = begin; row < end; row += kBlockRows) {
      HWY_DYNAMIC_DISPATCH(add_block)(x + row * columns, std::min(kBlockRows, end - row), columns,
                                      reinterpret_cast<float*>(own + 2 * columns), own);
    }
  });
  for (int thread = 1; thread < threads; ++thread) {
    for (int64_t j = 0; j < 2 * columns; ++j) totals[j] += totals[thread * stride + j];
  }
  for (int64_t j = 0; j < columns; ++j) {
    const double average = totals[j] / static_cast<double>(rows);
    mean[j] = static_cast<float>(average);
    variance[j] =
        static_cast<float>(std::max(totals[columns + j] / static_cast<double>(rows) - average * average, 0.0));
  }
}

}  // namespace gradloom::cpu
#endif
