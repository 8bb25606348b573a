#include "backends/cpu/kernels/depthwise_strips.h"

#include <hwy/cache_control.h>

#include "base/tensor.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/depthwise_strips.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

// Without masks, a partial vector takes too much code to repeat for long runs.
template <bool kSlides, class At>
constexpr int kLongestRun = kSlides && (HWY_NATIVE_MASK || std::is_same_v<At, WholeVector>) ? 7 : 1;

// Calls `visit.operator()<taps>(row, columns, inside)` for runs of a row's taps, which share their loads. Bit j of
// `inside` says whether the run's source pixel j exists.
template <bool kSlides, int kTaps, class Visit>
HWY_INLINE void for_each_run(const Strip& strip, const Visit& visit, int64_t first = 0) {
  for (; first + kTaps <= std::ssize(strip.column_taps); first += kTaps) {
    const auto below = [&](int64_t end) { return (1U << std::clamp<int64_t>(end - first, 0, 31)) - 1; };
    unsigned inside = kSlides ? below(strip.inside.end) & ~below(strip.inside.begin) : ~0U;
    for (const Tap row : strip.row_taps) {
      if constexpr (kSlides) hwy::PreventElision(inside);  // or the compiler copies this loop for many of its values
      visit.template operator()<kTaps>(row, &strip.column_taps[first], inside);
    }
  }
  if constexpr (kTaps > 1) for_each_run<kSlides, kTaps - 2>(strip, visit, first);
}

// Calls `visit.operator()<kVectors>(at)` for runs of vectors that cover the channels. A run shares one walk through the
// tables, so it has two vectors where the registers allow.
template <int kPixels, bool kSlides, class Visit>
HWY_INLINE void for_each_vector_run(int64_t channels, const Visit& visit) {
  constexpr int kRegisters = kVectorRegisters * 7 / 8;
  constexpr int kVectors = !kSlides && kRegisters >= 2 * (kPixels + 1) ? 2 : 1;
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
HWY_INLINE void slide(At at, const float* source, int64_t step, unsigned inside, const Visit& visit) {
  unrolled<kPixels + kTaps - 1, kVectors>([&](int j, int v) HWY_ATTR {
    if (HWY_LIKELY((inside >> j & 1) != 0)) {
      const Vec value = at.load(source + v * kLanes);
      HWY_UNROLL(7)
      for (int tap = 0; tap < kTaps; ++tap) {
        if (j - tap >= 0 && j - tap < kPixels) visit(tap, j - tap, v, value);
      }
    }
    if (v == kVectors - 1) source += step;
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
template <int kPixels, bool kSlides>
HWY_NOINLINE HWY_FLATTEN void filter_strip(Strip strip, int64_t channels, bool prefetch, const float* source,
                                           const float* weights, float* target) {
  for_each_vector_run<kPixels, kSlides>(channels, [&]<int kVectors>(auto at) HWY_ATTR {
    for (int v = 0; prefetch && v < kVectors; ++v) {
      prefetch_share<kPixels>(strip, channels, at.begin + v * kLanes, source, target);
    }
    Vec sums[kPixels][kVectors];
    unrolled<kPixels, kVectors>([&](int i, int v) HWY_ATTR { sums[i][v] = splat(0); });
    for_each_run<kSlides, kLongestRun<kSlides, decltype(at)>>(
        strip, [&]<int kTaps>(Tap row, const Tap* columns, unsigned inside) HWY_ATTR {
          Vec run[kTaps][kVectors];
          unrolled<kTaps, kVectors>([&](int tap, int v) HWY_ATTR {
            run[tap][v] = WholeVector{at.begin}.load(weights + row.weights + columns[tap].weights + v * kLanes);
          });
          slide<kPixels, kTaps, kVectors>(at, source + row.source + columns->source, strip.source_step, inside,
                                          [&](int tap, int i, int v, Vec x)
                                              HWY_ATTR { sums[i][v] = hn::MulAdd(x, run[tap][v], sums[i][v]); });
        });
    unrolled<kPixels, kVectors>([&](int i, int v)
                                    HWY_ATTR { at.store(sums[i][v], target + i * strip.target_step + v * kLanes); });
  });
}

template <int kPixels, bool kSlides>
HWY_NOINLINE HWY_FLATTEN void correlate_strip(Strip strip, int64_t channels, bool prefetch, const float* source,
                                              const float* dy, float* dw) {
  for_each_vector_run<kPixels, kSlides>(channels, [&]<int kVectors>(auto at) HWY_ATTR {
    for (int v = 0; prefetch && v < kVectors; ++v) {
      prefetch_share<kPixels>(strip, channels, at.begin + v * kLanes, source, dy);
    }
    Vec grads[kPixels][kVectors];
    unrolled<kPixels, kVectors>([&](int i, int v)
                                    HWY_ATTR { grads[i][v] = at.load(dy + i * strip.target_step + v * kLanes); });
    for_each_run<kSlides, kLongestRun<kSlides, decltype(at)>>(
        strip, [&]<int kTaps>(Tap row, const Tap* columns, unsigned inside) HWY_ATTR {
          Vec sums[kTaps][kVectors];
          unrolled<kTaps, kVectors>([&](int tap, int v) HWY_ATTR { sums[tap][v] = splat(0); });
          slide<kPixels, kTaps, kVectors>(at, source + row.source + columns->source, strip.source_step, inside,
                                          [&](int tap, int i, int v, Vec x)
                                              HWY_ATTR { sums[tap][v] = hn::MulAdd(x, grads[i][v], sums[tap][v]); });
          unrolled<kTaps, kVectors>([&](int tap, int v) HWY_ATTR {
            float* total = dw + row.weights + columns[tap].weights + v * kLanes;
            const WholeVector whole{at.begin};
            whole.store(hn::Add(whole.load(total), sums[tap][v]), total);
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

// Calls `work.operator()<pixels, slides>(strip, first, count)` for parts of the channels of each strip. Under a large
// window, a few rows of one part stay in the L1 cache with their weights, where all the channels would not.
template <class Work>
HWY_INLINE void for_each_part(const Stencil& stencil, Interval strips, int64_t channels, const Work& work) {
  constexpr int64_t kBandStrips = 32, kPartChannels = 32;
  const int64_t part = stencil.slides() && stencil.taps_across() > 3 ? kPartChannels : channels;
  for (int64_t band = strips.begin; band < strips.end; band += kBandStrips) {
    for (int64_t first = 0; first < channels; first += part) {
      const int64_t count = std::min(part, channels - first);
      stencil.for_each_strip({band, std::min(strips.end, band + kBandStrips)}, [&](const Strip& strip) HWY_ATTR {
        with_constant(strip.pixels, [&]<int kPixels>() HWY_ATTR {
          if (stencil.slides()) return work.template operator()<kPixels, true>(strip, first, count);
          work.template operator()<kPixels, false>(strip, first, count);
        });
      });
    }
  }
}

void filter_strips(const Stencil& stencil, Interval strips, int64_t channels, bool prefetch, const float* source,
                   const float* weights, float* target) {
  for_each_part(stencil, strips, channels,
                [&]<int kPixels, bool kSlides>(const Strip& strip, int64_t first, int64_t count) HWY_ATTR {
                  filter_strip<kPixels, kSlides>(strip, count, prefetch && count == channels,
                                                 source + strip.image + first, weights + first,
                                                 target + strip.target + first);
                });
}

void correlate_strips(const Stencil& stencil, Interval strips, int64_t channels, bool prefetch, const float* x,
                      const float* dy, float* dw) {
  for_each_part(stencil, strips, channels,
                [&]<int kPixels, bool kSlides>(const Strip& strip, int64_t first, int64_t count) HWY_ATTR {
                  correlate_strip<kPixels, kSlides>(strip, count, prefetch && count == channels,
                                                    x + strip.image + first, dy + strip.target + first, dw + first);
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
