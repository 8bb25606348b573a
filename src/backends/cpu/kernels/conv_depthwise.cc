// Convolutions with one filter for each channel. Padding, stride and dilation are worked out once, into tables, so one
// pair of loops serves every window and the input gradient too. 16-bit images are converted a band of rows at a time.
#include <algorithm>

#include "backends/cpu/kernels/cached_product.h"
#include "backends/cpu/kernels/conv_methods.h"
#include "backends/cpu/kernels/depthwise_strips.h"
#include "backends/cpu/kernels/parallel.h"

namespace gradloom::cpu {
namespace {

// Smaller images are likely to be in the last-level cache, where prefetching costs more than it saves.
constexpr int64_t kCachedFloats = 2 << 20;
// A band's source and target stay in the L2 cache.
constexpr int64_t kBandFloats = 64 << 10;

// The scratch holds the weights as [taps, channels] or, for their gradient, a partial sum like that for each part of
// the work. Then each part has room for a band.
class DepthwiseConv final : public Conv {
 public:
  DepthwiseConv(const ConvShape& shape, ConvPass pass, const Sweep& sweep, bool converts)
      : writes_weights_(pass == ConvPass::kWeightGrad),
        tap_size_((ceil_div(shape.groups, kLineFloats) | 1) * kLineFloats),
        stencil_(sweep, shape.groups, tap_size_, /*backward=*/pass == ConvPass::kInputGrad),
        channels_(shape.groups),
        taps_(sweep.taps()),
        partial_size_(taps_ * tap_size_) {
    const int64_t floats = shape.batch * (sweep.inputs() + sweep.outputs()) * channels_;
    const int64_t work = shape.batch * (sweep.inputs() + sweep.outputs() * taps_) * channels_;
    const int64_t rows = shape.batch * stencil_.rows_per_image();
    const int64_t items = converts ? rows : rows * stencil_.strips_per_row();
    const int64_t band_rows = std::max(2 * sweep.height.taps, kBandFloats * rows / floats);
    prefetch_ = !converts && floats > kCachedFloats;
    parts_ = static_cast<int>(std::clamp<int64_t>(std::min(items, work / kWorkPerThread), 1, thread_count()));
    for (int part = 0; part < parts_; ++part) {
      const Interval share = {items * part / parts_, items * (part + 1) / parts_};
      bands_.push_back(converts ? cut_into_bands(share, band_rows) : std::vector<Band>{{.strips = share}});
    }
  }

  int64_t scratch_bytes() const override {
    return (weights_size() + parts_ * (source_size_ + target_size_)) * int64_t{sizeof(float)};
  }

  void run(ConstFloatPtr a, ConstFloatPtr b, FloatPtr result, void* scratch) const override {
    if (writes_weights_) return correlate(a, b, result.floats(), static_cast<float*>(scratch));
    filter(a, b.floats(), result, static_cast<float*>(scratch));
  }

 private:
  // Some strips, and the elements that must be converted for them.
  struct Band {
    Interval strips, source, target;
  };

  std::vector<Band> cut_into_bands(Interval rows, int64_t band_rows) {
    std::vector<Band> bands;
    for (int64_t row = rows.begin; row < rows.end; row += band_rows) {
      const Interval own = {row, std::min(rows.end, row + band_rows)};
      const Interval strips = {own.begin * stencil_.strips_per_row(), own.end * stencil_.strips_per_row()};
      const Band& band = bands.emplace_back(Band{strips, stencil_.source_span(own), stencil_.target_span(own)});
      source_size_ = std::max(source_size_, round_up(band.source.size(), kLineFloats));
      target_size_ = std::max(target_size_, round_up(band.target.size(), kLineFloats));
    }
    return bands;
  }

  int64_t weights_size() const { return (writes_weights_ ? parts_ : 1) * partial_size_; }

  // Calls `work(part, band, source, buffer)`. Only the band's span of that source may be read, and the buffer has room
  // for its target.
  template <class Work>
  void for_each_band(ConstFloatPtr source, float* scratch, const Work& work) const {
    parallel(parts_, [&](int thread, int threads) {
      for (int part = thread; part < parts_; part += threads) {
        float* buffer = scratch + weights_size() + part * (source_size_ + target_size_);
        for (const Band& band : bands_[part])
          work(part, band, read_span(source, band.source, buffer), buffer + source_size_);
      }
    });
  }

  static const float* read_span(ConstFloatPtr image, Interval span, float* buffer) {
    return read_f32(image + span.begin, span.size(), buffer) - span.begin;
  }

  void filter(ConstFloatPtr source, const float* w, FloatPtr target, float* weights) const {
    lay_out_transposed({w, taps_}, channels_, taps_, weights, tap_size_);
    for_each_band(source, weights, [&](int, const Band& band, const float* from, float* buffer) {
      write_f32(target + band.target.begin, band.target.size(), buffer, [&](float* to) {
        filter_strips(stencil_, band.strips, channels_, prefetch_, from, weights, to - band.target.begin);
      });
    });
  }

  void correlate(ConstFloatPtr x, ConstFloatPtr dy, float* dw, float* partials) const {
    for_each_band(x, partials, [&](int part, const Band& band, const float* from, float* buffer) {
      float* partial = partials + part * partial_size_;
      if (&band == bands_[part].data()) std::fill_n(partial, partial_size_, 0.0F);
      correlate_strips(stencil_, band.strips, channels_, prefetch_, from, read_span(dy, band.target, buffer), partial);
    });
    parallel_for(channels_, parts_ * taps_, [&](int64_t begin, int64_t end, int) {
      for (int64_t tap = 0; tap < taps_; ++tap) {
        float* total = partials + tap * tap_size_;
        for (int part = 1; part < parts_; ++part) {
          for (int64_t c = begin; c < end; ++c) total[c] += total[part * partial_size_ + c];
        }
        for (int64_t c = begin; c < end; ++c) dw[c * taps_ + tap] = total[c];
      }
    });
  }

  bool writes_weights_;
  int64_t tap_size_;  // an odd number of cache lines, so that the taps spread over all the cache's sets
  Stencil stencil_;
  int64_t channels_;
  int64_t taps_;
  int64_t partial_size_;
  bool prefetch_;
  int parts_;
  std::vector<std::vector<Band>> bands_;  // of each part
  int64_t source_size_ = 0;               // of the largest band
  int64_t target_size_ = 0;
};

}  // namespace

std::shared_ptr<const Conv> make_depthwise_conv(const ConvShape& shape, ConvPass pass, const ConvTypes& types) {
  const bool converts = is_half(types.a) || is_half(types.b) || is_half(types.result);
  return std::make_shared<DepthwiseConv>(shape, pass, Sweep(shape.input, shape.window), converts);
}

}  // namespace gradloom::cpu
