#include "backends/cpu/kernels/pool.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <limits>

#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/kernels/sweep.h"
#include "base/tensor.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/pool.cc"
#include "backends/cpu/kernels/simd_storage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

// A window's rows are read in turns, which the processor's own prefetcher follows badly.
constexpr int64_t kAheadElements = 512;

// One output pixel, from channel `c`: as many runs of kVectors of D as fit, and then ever narrower ones. A run shares
// one walk through the window.
template <int kVectors, class D, class T>
HWY_INLINE void pool_channels(D d, const Sweep& sweep, const Sweep::Place& place, int64_t c, int64_t channels,
                              const T* image, T* y, std::int32_t* where) {
  constexpr int64_t kCount = hn::MaxLanes(D());
  const hn::RebindToSigned<D> integers;
  const hn::Rebind<std::int32_t, D> positions;
  for (; c + kVectors * kCount <= channels; c += kVectors * kCount) {
    hn::Vec<D> best[kVectors];
    hn::Vec<decltype(integers)> winner[kVectors];
    for (int v = 0; v < kVectors; ++v) {
      best[v] = hn::Set(d, -std::numeric_limits<Arithmetic<T>>::infinity());
      winner[v] = hn::Set(integers, sweep.first_source(place));
    }
    sweep.for_each_tap(place, [&](int64_t, int64_t source) HWY_ATTR {
      for (int v = 0; v < kVectors; ++v) {
        const T* from = image + source * channels + c + v * kCount;
        hwy::Prefetch(from + kAheadElements);
        const auto value = load_stored(d, from);
        const auto wins = hn::Or(hn::Gt(value, best[v]), hn::IsNaN(value));
        best[v] = hn::IfThenElse(wins, value, best[v]);
        winner[v] = hn::IfThenElse(hn::RebindMask(integers, wins), hn::Set(integers, source), winner[v]);
      }
    });
    for (int v = 0; v < kVectors; ++v) {
      store_stored(best[v], d, y + c + v * kCount);
      if (where == nullptr) continue;
      if constexpr (sizeof(Arithmetic<T>) == sizeof(std::int32_t)) {
        hn::StoreU(winner[v], positions, where + c + v * kCount);
      } else {
        hn::StoreU(hn::DemoteTo(positions, winner[v]), positions, where + c + v * kCount);
      }
    }
  }
  if (c == channels) return;
  if constexpr (kVectors > 1) {
    pool_channels<1>(d, sweep, place, c, channels, image, y, where);
  } else if constexpr (kCount > 1) {
    pool_channels<1>(hn::Half<D>(), sweep, place, c, channels, image, y, where);
  }
}

template <class T>
HWY_FLATTEN void pool_pixels(Sweep sweep, Interval pixels, int64_t channels, const T* x, T* y, std::int32_t* where) {
  for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
    const T* image = x + pixel / sweep.outputs() * sweep.inputs() * channels;
    for (Sweep::Place place = sweep.place(pixel % sweep.outputs()); place.x < sweep.width.output && pixel < pixels.end;
         ++place.x, ++pixel) {
      place.across = sweep.width.taps_inside(place.x);
      pool_channels<2>(hn::ScalableTag<Arithmetic<T>>(), sweep, place, 0, channels, image, y + pixel * channels,
                       where != nullptr ? where + pixel * channels : nullptr);
    }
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

// Windows overlap, so threads share out images and slices of their channels, never positions. A slice is whole pairs
// of cache lines, which are fetched together. A 16-bit dx is summed in the scratch, which is kept small.
int64_t slice_width(const UnpoolShape& shape, DType dx) {
  constexpr int64_t kGrain = 32, kMostSums = 1 << 18;
  const int64_t share = ceil_div(shape.channels, ceil_div(thread_count(), shape.batch));
  const int64_t width = is_half(dx) ? std::min(share, ceil_div(kMostSums, shape.input_positions)) : share;
  return std::min(shape.channels, round_up(width, kGrain));
}

}  // namespace

void max_pool(const PoolShape& shape, ConstFloatPtr x, FloatPtr y, std::int32_t* where) {
  if (x.is_f32()) return pool(shape, x.floats(), y.floats(), where);
  if (x.dtype() == DType::kBF16) return pool(shape, x.as<BFloat16>(), y.as<BFloat16>(), where);
  pool(shape, x.as<Float16>(), y.as<Float16>(), where);
}

void max_pool(const PoolShape& shape, const double* x, double* y, std::int32_t* where) { pool(shape, x, y, where); }

// For each thread, a slice of an image's sums if dx needs them, and a slice of one row of dy.
int64_t max_unpool_scratch_bytes(const UnpoolShape& shape, DType dx) {
  const int64_t rows = (is_half(dx) ? shape.input_positions : 0) + 1;
  return thread_count() * round_up(rows * slice_width(shape, dx) * int64_t{sizeof(float)}, kAlignment);
}

void max_unpool(const UnpoolShape& shape, ConstFloatPtr dy, const std::int32_t* where, FloatPtr dx, void* scratch) {
  const int64_t positions = shape.positions, inputs = shape.input_positions, channels = shape.channels;
  const int64_t widest = slice_width(shape, dx.dtype()), slices = ceil_div(channels, widest);
  const int64_t thread_floats = max_unpool_scratch_bytes(shape, dx.dtype()) / thread_count() / int64_t{sizeof(float)};
  parallel_for(shape.batch * slices, (positions + inputs) * widest, [=](int64_t begin, int64_t end, int thread) {
    float* buffer = static_cast<float*>(scratch) + thread * thread_floats;
    for (int64_t item = begin; item < end; ++item) {
      const int64_t n = item / slices, first = item % slices * widest, width = std::min(widest, channels - first);
      const FloatPtr image = dx + (n * inputs * channels + first);
      float* sums = dx.is_f32() ? image.floats() : buffer + widest;
      const int64_t stride = dx.is_f32() ? channels : width;
      if (width == stride) {
        std::fill_n(sums, inputs * width, 0.0F);
      } else {
        for (int64_t p = 0; p < inputs; ++p) std::fill_n(sums + p * stride, width, 0.0F);
      }
      for (int64_t p = n * positions; p < (n + 1) * positions; ++p) {
        const float* terms = read_f32(dy + (p * channels + first), width, buffer);
        const std::int32_t* targets = where + p * channels + first;
        for (int64_t c = 0; c < width; ++c) sums[targets[c] * stride + c] += terms[c];
      }
      if (!dx.is_f32()) copy_rows(sums, stride, image, channels, inputs, width);
    }
  });
}

}  // namespace gradloom::cpu
#endif
