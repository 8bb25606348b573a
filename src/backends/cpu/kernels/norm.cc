#include "backends/cpu/kernels/norm.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/parallel.h"
#include "base/tensor.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/norm.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

template <class Term>
HWY_INLINE float row_mean(int64_t columns, const Term& term) {
  return row_sum(columns, term) / static_cast<float>(columns);
}

struct Statistics {
  float mean;
  float inverse_deviation;

  HWY_INLINE Vec normalized(Vec x) const { return hn::Mul(hn::Sub(x, splat(mean)), splat(inverse_deviation)); }
};

// A long sum of large values rounds. What is left after subtracting its estimate is small, and corrects it.
HWY_INLINE float mean_of(const float* x, int64_t columns) {
  const float estimate = row_mean(columns, [&](auto at) HWY_ATTR { return at.load(x); });
  return estimate + row_mean(columns, [&](auto at) HWY_ATTR { return hn::Sub(at.load(x), splat(estimate)); });
}

// The variance has its own pass, because E[x^2] - E[x]^2 cancels when the mean is large.
HWY_INLINE Statistics statistics_of(const NormShape& shape, const float* x) {
  const float mean = shape.centered ? mean_of(x, shape.columns) : 0;
  const float variance = row_mean(shape.columns, [&](auto at) HWY_ATTR {
    const Vec deviation = hn::Sub(at.load(x), splat(mean));
    return hn::Mul(deviation, deviation);
  });
  return {mean, 1 / std::sqrt(variance + shape.epsilon)};
}

void norm_row(const NormShape& shape, const float* x, const float* scale, const float* bias, float* y) {
  const Statistics statistics = statistics_of(shape, x);
  for_each_vector(shape.columns, [&](auto at) HWY_ATTR {
    const Vec shift = bias != nullptr ? at.load(bias) : splat(0);
    at.store(hn::MulAdd(statistics.normalized(at.load(x)), at.load(scale), shift), y);
  });
}

// With n the normalised x, and dn = dy scale: dx = (dn - mean(dn) - n mean(dn n)) / deviation. Adds to dscale and
// dbias.
void norm_grad_row(const NormShape& shape, const float* x, const float* scale, const float* dy, float* dx,
                   float* dscale, float* dbias) {
  const Statistics statistics = statistics_of(shape, x);
  const auto n = [&](auto at) HWY_ATTR { return statistics.normalized(at.load(x)); };
  const auto dn = [&](auto at) HWY_ATTR { return hn::Mul(at.load(dy), at.load(scale)); };
  const Vec mean_dn = splat(shape.centered ? row_mean(shape.columns, dn) : 0);
  const Vec mean_dn_n = splat(row_mean(shape.columns, [&](auto at) HWY_ATTR { return hn::Mul(dn(at), n(at)); }));
  for_each_vector(shape.columns, [&](auto at) HWY_ATTR {
    const Vec normalized = n(at), incoming = at.load(dy);
    const Vec projected = hn::NegMulAdd(normalized, mean_dn_n, hn::Sub(dn(at), mean_dn));
    at.store(hn::Mul(projected, splat(statistics.inverse_deviation)), dx);
    at.store(hn::MulAdd(incoming, normalized, at.load(dscale)), dscale);
    at.store(hn::Add(incoming, at.load(dbias)), dbias);
  });
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {
namespace {

HWY_EXPORT(norm_row);
HWY_EXPORT(norm_grad_row);

// The gradient cuts the rows into parts, each with its own sums for dscale and dbias. A part is kept short even when
// threads are few, since rounding error grows with the length of a running sum.
int64_t part_count(const NormShape& shape) {
  constexpr int64_t kMaxPartRows = 1024;
  return std::min(shape.rows, round_up(ceil_div(shape.rows, kMaxPartRows), thread_count()));
}

// Whole cache lines, so that threads share none.
int64_t padded_columns(const NormShape& shape) { return round_up(shape.columns, kAlignment / sizeof(float)); }

}  // namespace

// A row for each thread, to convert 16-bit floats in.
int64_t norm_scratch_bytes(const NormShape& shape) {
  return thread_count() * padded_columns(shape) * int64_t{sizeof(float)};
}

void norm(const NormShape& shape, ConstFloatPtr x, const float* scale, const float* bias, FloatPtr y, void* scratch) {
  const int64_t columns = shape.columns;
  parallel_for(shape.rows, 2 * columns, [&](int64_t begin, int64_t end, int thread) {
    float* buffer = static_cast<float*>(scratch) + thread * padded_columns(shape);
    for (int64_t at = begin * columns; at < end * columns; at += columns) {
      write_f32(y + at, columns, buffer, [&](float* row) {
        HWY_DYNAMIC_DISPATCH(norm_row)(shape, read_f32(x + at, columns, buffer), scale, bias, row);
      });
    }
  });
}

// Two rows of sums for each part, and then two rows for each thread.
int64_t norm_grad_scratch_bytes(const NormShape& shape) {
  return (part_count(shape) + thread_count()) * 2 * padded_columns(shape) * int64_t{sizeof(float)};
}

void norm_grad(const NormShape& shape, ConstFloatPtr x, const float* scale, ConstFloatPtr dy, FloatPtr dx,
               float* dscale, float* dbias, void* scratch) {  // NOLINT(*-non-const-parameter)
  const int64_t parts = part_count(shape), columns = shape.columns, width = padded_columns(shape);
  auto* partials = static_cast<float*>(scratch);
  parallel_for(parts, 4 * columns * (shape.rows / parts), [&](int64_t begin, int64_t end, int thread) {
    float* buffer = partials + (parts + thread) * 2 * width;
    for (int64_t part = begin; part < end; ++part) {
      float* sums = partials + part * 2 * width;
      std::fill_n(sums, 2 * width, 0.0F);
      for (int64_t row = shape.rows * part / parts; row < shape.rows * (part + 1) / parts; ++row) {
        const float* x_row = read_f32(x + row * columns, columns, buffer);
        const float* dy_row = read_f32(dy + row * columns, columns, buffer + width);
        write_f32(dx + row * columns, columns, buffer, [&](float* dx_row) {
          HWY_DYNAMIC_DISPATCH(norm_grad_row)(shape, x_row, scale, dy_row, dx_row, sums, sums + width);
        });
      }
    }
  });
  sum_partials(partials, parts, 2 * width, dscale, shape.columns);
  if (dbias != nullptr) sum_partials(partials + width, parts, 2 * width, dbias, shape.columns);
}

}  // namespace gradloom::cpu
#endif
