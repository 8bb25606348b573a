// Convolutions with one filter for each channel. Vectors lie along the channels. Padding, stride and dilation are
// worked out once, into tables, so one pair of loops serves every window and the input gradient too.
#include <algorithm>

#include "backends/cpu/kernels/conv_methods.h"
#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/kernels/stencil.h"
#include "base/tensor.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/conv_depthwise.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

// Calls `visit(tap, source)` for each tap of a strip, with the offsets in floats of its weights and its first pixel.
template <class Visit>
HWY_INLINE void for_each_tap(const Strip& strip, int64_t channels, const Visit& visit) {
  for (const Tap row : strip.row_taps) {
    for (const Tap column : strip.column_taps) {
      visit((row.index + column.index) * channels, (row.source + column.source) * channels);
    }
  }
}

template <int kPixels>
void filter_strip(const Strip& strip, int64_t channels, const float* source, const float* weights, float* target) {
  const Strip local = strip;  // a vector store may alias anything that is not a local
  const int64_t source_step = local.source_step * channels;
  const int64_t target_step = local.target_step * channels;
  for_each_vector(channels, [&](auto at) HWY_ATTR {
    Vec sums[kPixels];
    for (Vec& sum : sums) sum = splat(0);
    for_each_tap(local, channels, [&](int64_t tap, int64_t pixel) HWY_ATTR {
      const Vec weight = at.load(weights + tap);
      for (int i = 0; i < kPixels; ++i)
        sums[i] = hn::MulAdd(at.load(source + pixel + i * source_step), weight, sums[i]);
    });
    for (int i = 0; i < kPixels; ++i) at.store(sums[i], target + i * target_step);
  });
}

template <int kPixels>
void correlate_strip(const Strip& strip, int64_t channels, const float* x, const float* dy, float* dw) {
  const Strip local = strip;
  const int64_t x_step = local.source_step * channels;
  for_each_vector(channels, [&](auto at) HWY_ATTR {
    Vec grads[kPixels];
    for (int i = 0; i < kPixels; ++i) grads[i] = at.load(dy + i * channels);
    for_each_tap(local, channels, [&](int64_t tap, int64_t pixel) HWY_ATTR {
      Vec sum = hn::Mul(at.load(x + pixel), grads[0]);
      for (int i = 1; i < kPixels; ++i) sum = hn::MulAdd(at.load(x + pixel + i * x_step), grads[i], sum);
      at.store(hn::Add(at.load(dw + tap), sum), dw + tap);
    });
  });
}

// Calls `work.operator()<pixels>()`.
template <int kPixels = kStripPixels, class Work>
HWY_INLINE void with_constant(int64_t pixels, const Work& work) {
  if (pixels == kPixels) return work.template operator()<kPixels>();
  if constexpr (kPixels > 1) with_constant<kPixels - 1>(pixels, work);
}

HWY_FLATTEN void filter_strips(const Stencil& stencil, Interval strips, int64_t channels, const float* source,
                               const float* weights, float* target) {
  stencil.for_each_strip(strips, [&](const Strip& strip) HWY_ATTR {
    with_constant(strip.pixels, [&]<int kPixels>() HWY_ATTR {
      filter_strip<kPixels>(strip, channels, source + strip.image * channels, weights,
                            target + strip.target * channels);
    });
  });
}

HWY_FLATTEN void correlate_strips(const Stencil& stencil, Interval strips, int64_t channels, const float* x,
                                  const float* dy, float* dw) {
  stencil.for_each_strip(strips, [&](const Strip& strip) HWY_ATTR {
    with_constant(strip.pixels, [&]<int kPixels>() HWY_ATTR {
      correlate_strip<kPixels>(strip, channels, x + strip.image * channels, dy + strip.target * channels, dw);
    });
  });
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {
namespace {

HWY_EXPORT(filter_strips);
HWY_EXPORT(correlate_strips);

// The scratch holds the weights as [taps, channels] or, for their gradient, a partial sum like that for each thread.
class DepthwiseConv final : public Conv {
 public:
  DepthwiseConv(const ConvShape& shape, ConvPass pass, const Sweep& sweep)
      : writes_weights_(pass == ConvPass::kWeightGrad),
        stencil_(sweep, /*backward=*/pass == ConvPass::kInputGrad),
        channels_(shape.groups),
        taps_(sweep.taps()),
        strips_(shape.batch * stencil_.strips_per_image()),
        partial_size_(round_up(taps_ * channels_, kAlignment / sizeof(float))) {
    const int64_t work = shape.batch * (sweep.inputs() + sweep.outputs() * taps_) * channels_;
    parts_ = static_cast<int>(std::clamp<int64_t>(std::min(strips_, work / kWorkPerThread), 1, thread_count()));
  }

  int64_t scratch_bytes() const override {
    return (writes_weights_ ? parts_ : 1) * partial_size_ * int64_t{sizeof(float)};
  }

  void run(const float* a, const float* b, float* result, void* scratch) const override {
    if (writes_weights_) return correlate(a, b, result, static_cast<float*>(scratch));
    filter(a, b, result, static_cast<float*>(scratch));
  }

 private:
  Interval share(int part, int parts) const { return {strips_ * part / parts, strips_ * (part + 1) / parts}; }

  void filter(const float* source, const float* w, float* target, float* weights) const {
    for (int64_t tap = 0; tap < taps_; ++tap) {
      for (int64_t c = 0; c < channels_; ++c) weights[tap * channels_ + c] = w[c * taps_ + tap];
    }
    parallel(parts_, [&](int thread, int threads) {
      HWY_DYNAMIC_DISPATCH(filter_strips)(stencil_, share(thread, threads), channels_, source, weights, target);
    });
  }

  void correlate(const float* x, const float* dy, float* dw, float* partials) const {
    parallel(parts_, [&](int thread, int threads) {
      for (int part = thread; part < parts_; part += threads) {
        float* partial = partials + part * partial_size_;
        std::fill_n(partial, partial_size_, 0.0F);
        HWY_DYNAMIC_DISPATCH(correlate_strips)(stencil_, share(part, parts_), channels_, x, dy, partial);
      }
    });
    parallel_for(channels_, parts_ * taps_, [&](int64_t begin, int64_t end, int) {
      for (int64_t tap = 0; tap < taps_; ++tap) {
        float* total = partials + tap * channels_;
        for (int part = 1; part < parts_; ++part) {
          for (int64_t c = begin; c < end; ++c) total[c] += total[part * partial_size_ + c];
        }
        for (int64_t c = begin; c < end; ++c) dw[c * taps_ + tap] = total[c];
      }
    });
  }

  bool writes_weights_;
  Stencil stencil_;
  int64_t channels_;
  int64_t taps_;
  int64_t strips_;
  int64_t partial_size_;
  int parts_;
};

}  // namespace

std::shared_ptr<const Conv> make_depthwise_conv(const ConvShape& shape, ConvPass pass) {
  return std::make_shared<DepthwiseConv>(shape, pass, Sweep(shape.input, shape.window));
}

}  // namespace gradloom::cpu
#endif
