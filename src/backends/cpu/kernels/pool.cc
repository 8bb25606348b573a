#include "backends/cpu/kernels/pool.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/kernels/sweep.h"

namespace gradloom::cpu {
namespace {

template <class T>
void pool(const PoolShape& shape, const T* x, T* y, std::int32_t* where) {
  const Sweep sweep(shape.input, shape.window);
  const int64_t channels = shape.channels;
  parallel_for(shape.batch * sweep.outputs(), sweep.taps() * channels, [&](int64_t begin, int64_t end, int) {
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      const T* image = x + pixel / sweep.outputs() * sweep.inputs() * channels;
      for (int64_t c = 0; c < channels; ++c) {
        T best = -std::numeric_limits<T>::infinity();
        int64_t winner = -1;
        sweep.for_each_tap(pixel % sweep.outputs(), [&](int64_t, int64_t source) {
          const T value = image[source * channels + c];
          if (winner < 0 || value > best || std::isnan(value)) {
            best = value;
            winner = source;
          }
        });
        y[pixel * channels + c] = best;
        if (where != nullptr) where[pixel * channels + c] = static_cast<std::int32_t>(std::max<int64_t>(winner, 0));
      }
    }
  });
}

// Windows overlap, so threads share out images and channels, never positions.
template <class T>
void unpool(int64_t batch, int64_t positions, int64_t input_positions, int64_t channels, const T* dy,
            const std::int32_t* where, T* dx) {
  constexpr int64_t kCacheLine = 64 / sizeof(T);
  const int64_t width = round_up(ceil_div(channels, ceil_div(thread_count(), batch)), kCacheLine);
  const int64_t slices = ceil_div(channels, width);
  parallel_for(batch * slices, (positions + input_positions) * width, [=](int64_t begin, int64_t end, int) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t n = item / slices;
      const int64_t first = item % slices * width;
      const int64_t last = std::min(channels, first + width);
      T* image = dx + n * input_positions * channels;
      if (slices == 1) {
        std::fill_n(image, input_positions * channels, T{0});
      } else {
        for (int64_t p = 0; p < input_positions; ++p) std::fill_n(image + p * channels + first, last - first, T{0});
      }
      for (int64_t p = n * positions; p < (n + 1) * positions; ++p) {
        for (int64_t c = first; c < last; ++c) image[where[p * channels + c] * channels + c] += dy[p * channels + c];
      }
    }
  });
}

}  // namespace

void max_pool(const PoolShape& shape, const float* x, float* y, std::int32_t* where) { pool(shape, x, y, where); }
void max_pool(const PoolShape& shape, const double* x, double* y, std::int32_t* where) { pool(shape, x, y, where); }

void max_unpool(int64_t batch, int64_t positions, int64_t input_positions, int64_t channels, const float* dy,
                const std::int32_t* where, float* dx) {
  unpool(batch, positions, input_positions, channels, dy, where, dx);
}

void max_unpool(int64_t batch, int64_t positions, int64_t input_positions, int64_t channels, const double* dy,
                const std::int32_t* where, double* dx) {
  unpool(batch, positions, input_positions, channels, dy, where, dx);
}

}  // namespace gradloom::cpu
