#include "backends/cpu/kernels/depthwise_strips.h"

#include <hwy/cache_control.h>

#include "base/tensor.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/depthwise_strips.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

// Calls `visit.operator()<kTaps>(row, columns)` for runs of a strip's taps. Where taps are as far apart as pixels, they
// come three at a time, because one load of a source pixel then serves all three.
template <class Visit>
HWY_INLINE void for_each_run(const Strip& strip, const Visit& visit) {
  const Tap* end = strip.column_taps.data() + strip.column_taps.size();
  for (const Tap row : strip.row_taps) {
    const Tap* column = strip.column_taps.data();
    for (; end - column >= 3 && column[1].source - column[0].source == strip.source_step; column += 3) {
      visit.template operator()<3>(row, column);
    }
    for (; column < end; ++column) visit.template operator()<1>(row, column);
  }
}

// Calls `visit.operator()<kVectors>(at)` for runs of vectors that cover the channels. A run shares one walk through the
// tables, so it is as long as leaves a register for each pixel and each of three taps.
template <int kPixels, class Visit>
HWY_INLINE void for_each_vector_run(int64_t channels, const Visit& visit) {
  constexpr int kRegisters = HWY_ARCH_X86 && kLanes < 16 ? 14 : 28;
  constexpr int kVectors = kRegisters >= 4 * (kPixels + 3) ? 4 : kRegisters >= 2 * (kPixels + 3) ? 2 : 1;
  int64_t i = 0;
  if constexpr (kVectors > 1) {
    for (; i + kVectors * kLanes <= channels; i += kVectors * kLanes) {
      visit.template operator()<kVectors>(WholeVector{i});
    }
  }
  for (; i + kLanes <= channels; i += kLanes) visit.template operator()<1>(WholeVector{i});
  if (i < channels) visit.template operator()<1>(PartialVector{i, static_cast<size_t>(channels - i)});
}

// Calls `visit(i, v)` for each of kCount things and each of its vectors, unrolled so that arrays stay in registers.
template <int kCount, int kVectors, class Visit>
HWY_INLINE void unrolled(const Visit& visit) {
  HWY_UNROLL(64)
  for (int i = 0; i < kCount * kVectors; ++i) visit(i / kVectors, i % kVectors);
}

// Calls `visit(tap, i, v, value)` with vector v of the source under each tap of a run, for each pixel i of the strip.
template <int kPixels, int kTaps, int kVectors, class At, class Visit>
HWY_INLINE void slide(At at, const float* source, int64_t step, const Visit& visit) {
  unrolled<kPixels + kTaps - 1, kVectors>([&](int j, int v) HWY_ATTR {
    const Vec value = at.load(source + v * kLanes);
    if (v == kVectors - 1) source += step;
    HWY_UNROLL(3)
    for (int tap = 0; tap < kTaps; ++tap) {
      if (j - tap >= 0 && j - tap < kPixels) visit(tap, j - tap, v, value);
    }
  });
}

// A strip is walked across its pixels, an order that hardware prefetchers do not follow. So each cache line of channels
// fetches its share of what comes two strips later, in the target and in the source row that is new to the cache.
template <int kPixels>
HWY_INLINE void prefetch_share(const Strip& strip, int64_t channels, int64_t channel, const float* source,
                               const float* target) {
  constexpr int64_t kLine = kAlignment / sizeof(float);
  if (channel % kLine != 0 || strip.row_taps.empty() || strip.column_taps.empty()) return;
  const auto fetch = [&](const float* pixels, int64_t step) {
    const int64_t lines = step > channels ? 2 * kPixels : kPixels;
    for (int64_t i = 0; i < lines; ++i) hwy::Prefetch(pixels + 2 * kPixels * step + channel * lines + i * kLine);
  };
  fetch(source + strip.row_taps.back().source + strip.column_taps.front().source, strip.source_step);
  fetch(target, strip.target_step);
}

// A function for each count of pixels, since one that held them all would take three times as long to compile.
template <int kPixels>
HWY_NOINLINE HWY_FLATTEN void filter_strip(Strip strip, int64_t channels, bool prefetch, const float* source,
                                           const float* weights, float* target) {
  for_each_vector_run<kPixels>(channels, [&]<int kVectors>(auto at) HWY_ATTR {
    for (int v = 0; prefetch && v < kVectors; ++v) {
      prefetch_share<kPixels>(strip, channels, at.begin + v * kLanes, source, target);
    }
    Vec sums[kPixels][kVectors];
    unrolled<kPixels, kVectors>([&](int i, int v) HWY_ATTR { sums[i][v] = splat(0); });
    for_each_run(strip, [&]<int kTaps>(Tap row, const Tap* columns) HWY_ATTR {
      Vec run[kTaps][kVectors];
      unrolled<kTaps, kVectors>([&](int tap, int v) HWY_ATTR {
        run[tap][v] = at.load(weights + row.weights + columns[tap].weights + v * kLanes);
      });
      slide<kPixels, kTaps, kVectors>(at, source + row.source + columns->source, strip.source_step,
                                      [&](int tap, int i, int v, Vec x)
                                          HWY_ATTR { sums[i][v] = hn::MulAdd(x, run[tap][v], sums[i][v]); });
    });
    unrolled<kPixels, kVectors>([&](int i, int v)
                                    HWY_ATTR { at.store(sums[i][v], target + i * strip.target_step + v * kLanes); });
  });
}

template <int kPixels>
HWY_NOINLINE HWY_FLATTEN void correlate_strip(Strip strip, int64_t channels, bool prefetch, const float* source,
                                              const float* dy, float* dw) {
  for_each_vector_run<kPixels>(channels, [&]<int kVectors>(auto at) HWY_ATTR {
    for (int v = 0; prefetch && v < kVectors; ++v) {
      prefetch_share<kPixels>(strip, channels, at.begin + v * kLanes, source, dy);
    }
    Vec grads[kPixels][kVectors];
    unrolled<kPixels, kVectors>([&](int i, int v) HWY_ATTR { grads[i][v] = at.load(dy + i * channels + v * kLanes); });
    for_each_run(strip, [&]<int kTaps>(Tap row, const Tap* columns) HWY_ATTR {
      Vec sums[kTaps][kVectors];
      unrolled<kTaps, kVectors>([&](int tap, int v) HWY_ATTR { sums[tap][v] = splat(0); });
      slide<kPixels, kTaps, kVectors>(at, source + row.source + columns->source, strip.source_step,
                                      [&](int tap, int i, int v, Vec x)
                                          HWY_ATTR { sums[tap][v] = hn::MulAdd(x, grads[i][v], sums[tap][v]); });
      unrolled<kTaps, kVectors>([&](int tap, int v) HWY_ATTR {
        float* total = dw + row.weights + columns[tap].weights + v * kLanes;
        at.store(hn::Add(at.load(total), sums[tap][v]), total);
      });
    });
  });
}

// Calls `work.operator()<pixels>()`.
template <int kPixels = kStripPixels, class Work>
HWY_INLINE void with_constant(int64_t pixels, const Work& work) {
  if (pixels == kPixels) return work.template operator()<kPixels>();
  if constexpr (kPixels > 1) with_constant<kPixels - 1>(pixels, work);
}

void filter_strips(const Stencil& stencil, Interval strips, int64_t channels, bool prefetch, const float* source,
                   const float* weights, float* target) {
  stencil.for_each_strip(strips, [&](const Strip& strip) HWY_ATTR {
    with_constant(strip.pixels, [&]<int kPixels>() HWY_ATTR {
      filter_strip<kPixels>(strip, channels, prefetch, source + strip.image, weights, target + strip.target);
    });
  });
}

void correlate_strips(const Stencil& stencil, Interval strips, int64_t channels, bool prefetch, const float* x,
                      const float* dy, float* dw) {
  stencil.for_each_strip(strips, [&](const Strip& strip) HWY_ATTR {
    with_constant(strip.pixels, [&]<int kPixels>() HWY_ATTR {
      correlate_strip<kPixels>(strip, channels, prefetch, x + strip.image, dy + strip.target, dw);
    });
  });
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(filter_strips);
HWY_EXPORT(correlate_strips);

void filter_strips(const Stencil& stencil, Interval strips, int64_t channels, bool prefetch, const float* source,
                   const float* weights, float* target) {
  HWY_DYNAMIC_DISPATCH(filter_strips)(stencil, strips, channels, prefetch, source, weights, target);
}

void correlate_strips(const Stencil& stencil, Interval strips, int64_t channels, bool prefetch, const float* x,
                      const float* dy, float* dw) {
  HWY_DYNAMIC_DISPATCH(correlate_strips)(stencil, strips, channels, prefetch, x, dy, dw);
}

}  // namespace gradloom::cpu
#endif
