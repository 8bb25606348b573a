#include "backends/cpu/kernels/pool.h"

#include <algorithm>
#include <limits>

#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/kernels/sweep.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/pool.cc"
#include "backends/cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// One output pixel, from channel `c`: as many vectors of D as fit, and then ever narrower ones.
template <class D, class T>
HWY_INLINE void pool_channels(D d, const Sweep& sweep, const Sweep::Place& place, int64_t c, int64_t channels,
                              const T* image, T* y, std::int32_t* where) {
  constexpr int64_t kCount = hn::MaxLanes(D());
  const hn::RebindToSigned<D> integers;
  for (; c + kCount <= channels; c += kCount) {
    auto best = hn::Set(d, -std::numeric_limits<T>::infinity());
    auto winner = hn::Set(integers, sweep.first_source(place));
    sweep.for_each_tap(place, [&](int64_t, int64_t source) HWY_ATTR {
      const auto value = hn::LoadU(d, image + source * channels + c);
      const auto wins = hn::Or(hn::Gt(value, best), hn::IsNaN(value));
      best = hn::IfThenElse(wins, value, best);
      winner = hn::IfThenElse(hn::RebindMask(integers, wins), hn::Set(integers, source), winner);
    });
    hn::StoreU(best, d, y + c);
    if (where == nullptr) continue;
    const hn::Rebind<std::int32_t, D> positions;
    if constexpr (sizeof(T) == sizeof(std::int32_t)) {
      hn::StoreU(winner, positions, where + c);
    } else {
      hn::StoreU(hn::DemoteTo(positions, winner), positions, where + c);
    }
  }
  if constexpr (kCount > 1) pool_channels(hn::Half<D>(), sweep, place, c, channels, image, y, where);
}

template <class T>
HWY_FLATTEN void pool_pixels(Sweep sweep, Interval pixels, int64_t channels, const T* x, T* y, std::int32_t* where) {
  for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
    pool_channels(hn::ScalableTag<T>(), sweep, sweep.place(pixel % sweep.outputs()), 0, channels,
                  x + pixel / sweep.outputs() * sweep.inputs() * channels, y + pixel * channels,
                  where != nullptr ? where + pixel * channels : nullptr);
  }
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {
namespace {

template <class T>
void pool(const PoolShape& shape, const T* x, T* y, std::int32_t* where) {
  const Sweep sweep(shape.input, shape.window);
  parallel_for(shape.batch * sweep.outputs(), sweep.taps() * shape.channels, [&](int64_t begin, int64_t end, int) {
    HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(pool_pixels<T>)(sweep, {begin, end}, shape.channels, x, y, where);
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
#endif
