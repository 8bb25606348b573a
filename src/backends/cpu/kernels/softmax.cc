#include "backends/cpu/kernels/softmax.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/parallel.h"
#include "base/tensor.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/softmax.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

// A NaN that this misses still reaches every result, through the sum of the exponentials.
HWY_INLINE float largest(const float* x, int64_t columns) {
  return row_max(columns, [&](auto at) HWY_ATTR { return at.load(x); });
}

HWY_INLINE float log_sum_exp(const float* x, float max, int64_t columns) {
  const auto term = [&](auto at) HWY_ATTR { return exp_nonpositive(hn::Sub(at.load(x), splat(max))); };
  const float sum = row_sum(columns, term);
  if (sum > 1.001F || std::isnan(sum)) return std::log(sum);
  // The 1 that the greatest contributes has swallowed the digits of the rest.
  return std::log1p(
      row_sum(columns, [&](auto at) HWY_ATTR { return hn::IfThenZeroElse(hn::Eq(at.load(x), splat(max)), term(at)); }));
}

void softmax_row(const float* x, float* y, int64_t columns) {
  scale_row(y, 1 / store_exponentials(x, largest(x, columns), y, columns), columns);
}

void log_softmax_row(const float* x, float* y, int64_t columns) {
  const float max = largest(x, columns);
  const Vec log_sum = splat(log_sum_exp(x, max, columns));
  // Subtracted one after the other, since a large max would absorb log_sum.
  for_each_vector(columns, [&](auto at) HWY_ATTR { at.store(hn::Sub(hn::Sub(at.load(x), splat(max)), log_sum), y); });
}

float cross_entropy_row(const float* logits, int64_t label, int64_t classes) {
  const float max = largest(logits, classes);
  return log_sum_exp(logits, max, classes) - (logits[label] - max);
}

void cross_entropy_grad_row(const float* logits, int64_t label, float dloss, float* dlogits, int64_t classes) {
  const float sum = store_exponentials(logits, largest(logits, classes), dlogits, classes);
  const float label_probability = dlogits[label] / sum;
  scale_row(dlogits, dloss / sum, classes);
  dlogits[label] = (label_probability - 1) * dloss;
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {
namespace {

HWY_EXPORT(softmax_row);
HWY_EXPORT(log_softmax_row);
HWY_EXPORT(cross_entropy_row);
HWY_EXPORT(cross_entropy_grad_row);

int64_t buffer_size(int64_t columns) { return round_up(columns, kAlignment / sizeof(float)); }

// Calls `work(row, buffer)`, where the buffer is the thread's own, to convert a row in.
template <class Work>
void for_each_row(int64_t rows, int64_t columns, void* scratch, const Work& work) {
  // However short a row is, it pays for two reductions across the lanes.
  parallel_for(rows, 4 * columns + 64, [&](int64_t begin, int64_t end, int thread) {
    float* buffer = scratch != nullptr ? static_cast<float*>(scratch) + thread * buffer_size(columns) : nullptr;
    for (int64_t row = begin; row < end; ++row) work(row, buffer);
  });
}

// Calls `map(row, x's row, y's row)`, with both in f32.
template <class Map>
void map_rows(ConstFloatPtr x, FloatPtr y, int64_t rows, int64_t columns, void* scratch, const Map& map) {
  for_each_row(rows, columns, scratch, [&](int64_t row, float* buffer) {
    write_f32(y + row * columns, columns, buffer,
              [&](float* y_row) { map(row, read_f32(x + row * columns, columns, buffer), y_row); });
  });
}

}  // namespace

int64_t softmax_scratch_bytes(int64_t rows, int64_t columns) {
  return std::min<int64_t>(rows, thread_count()) * buffer_size(columns) * int64_t{sizeof(float)};
}

void softmax(ConstFloatPtr x, FloatPtr y, int64_t rows, int64_t columns, void* scratch) {
  map_rows(x, y, rows, columns, scratch,
           [&](int64_t, const float* in, float* out) { HWY_DYNAMIC_DISPATCH(softmax_row)(in, out, columns); });
}

void log_softmax(ConstFloatPtr x, FloatPtr y, int64_t rows, int64_t columns, void* scratch) {
  map_rows(x, y, rows, columns, scratch,
           [&](int64_t, const float* in, float* out) { HWY_DYNAMIC_DISPATCH(log_softmax_row)(in, out, columns); });
}

void cross_entropy(ConstFloatPtr logits, const int64_t* labels, float* losses, int64_t rows, int64_t classes,
                   int64_t ignore_index, void* scratch) {
  for_each_row(rows, classes, scratch, [&](int64_t row, float* buffer) {
    losses[row] = labels[row] == ignore_index
                      ? 0
                      : HWY_DYNAMIC_DISPATCH(cross_entropy_row)(read_f32(logits + row * classes, classes, buffer),
                                                                labels[row], classes);
  });
}

void cross_entropy_grad(ConstFloatPtr logits, const int64_t* labels, const float* dlosses, FloatPtr dlogits,
                        int64_t rows, int64_t classes, int64_t ignore_index, void* scratch) {
  map_rows(logits, dlogits, rows, classes, scratch, [&](int64_t row, const float* in, float* gradient) {
    if (labels[row] == ignore_index) {
      std::fill_n(gradient, classes, 0.0F);
    } else {
      HWY_DYNAMIC_DISPATCH(cross_entropy_grad_row)(in, labels[row], dlosses[row], gradient, classes);
    }
  });
}

}  // namespace gradloom::cpu
#endif
