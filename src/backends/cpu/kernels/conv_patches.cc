// The weight gradient from bf16 images. Its sums run over pixels, which are not adjacent in memory, so the patches are
// copied into a matrix for gemm to pair up.
#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels/conv_methods.h"
#include "backends/cpu/kernels/conv_panels.h"
#include "backends/cpu/kernels/conv_sharing.h"
#include "backends/cpu/kernels/gemm.h"

namespace gradloom::cpu {
namespace {

constexpr int64_t kBlockPixels = 512;
constexpr int64_t kBlockFilters = 512;
constexpr int64_t kLongestPatch = 640;

// A block of dw is some input channels of some filters, and a term is a pixel of y.
class PatchWeightGrad {
 public:
  static constexpr int64_t kFewestTerms = 128;

  explicit PatchWeightGrad(const ConvShape& shape)
      : sweep_(shape.input, shape.window),
        in_(shape.in_channels),
        out_(shape.out_channels),
        pixels_(shape.batch * sweep_.outputs()),
        channel_block_(channel_block(in_, sweep_.taps(), kLongestPatch)) {
    const int64_t filters = std::min(kBlockFilters, out_), length = channel_block_ * sweep_.taps();
    sums_size_ = round_up(filters * length, kLineFloats);
    patches_size_ = kBlockPixels / 2 * length;
    packing_size_ = gemm_scratch_bytes(filters, length, kBlockPixels, DType::kF32) / int64_t{sizeof(float)};
  }

  int64_t dw_size() const { return out_ * in_ * sweep_.taps(); }
  int64_t blocks() const { return ceil_div(in_, channel_block_) * ceil_div(out_, kBlockFilters); }
  int64_t terms() const { return pixels_; }
  int64_t scratch_size() const { return sums_size_ + patches_size_ + packing_size_; }

  void sum(int64_t block, Interval pixels, ConstFloatPtr x, ConstFloatPtr dy, float* dw, float* scratch) const {
    const int64_t blocks_across = ceil_div(in_, channel_block_), taps = sweep_.taps();
    const int64_t in = block % blocks_across * channel_block_, channels = std::min(channel_block_, in_ - in);
    const int64_t out = block / blocks_across * kBlockFilters, filters = std::min(kBlockFilters, out_ - out);
    const int64_t length = taps * channels;
    float* sums = scratch;  // [filters, taps, channels]
    const FloatPtr patches(sums + sums_size_, DType::kBF16);
    for (int64_t first = pixels.begin; first < pixels.end; first += kBlockPixels) {
      const int64_t count = std::min(kBlockPixels, pixels.end - first);
      for (int64_t i = 0; i < count; ++i) {
        copy_patch(x.as<BFloat16>() + in, first + i, channels, patches.as<BFloat16>() + i * length);
      }
      const MatrixView earlier = first == pixels.begin ? MatrixView{} : MatrixView{sums, length};
      gemm({filters, length, count, {dy + (first * out_ + out), 1, out_}, {patches, length}, sums, length, earlier},
           sums + sums_size_ + patches_size_);
    }
    for (int64_t i = 0; i < filters; ++i) {
      float* filter = dw + ((out + i) * in_ + in) * taps;
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t c = 0; c < channels; ++c) filter[c * taps + tap] = sums[i * length + tap * channels + c];
      }
    }
  }

 private:
  // As [taps, channels], with zeros for the padding.
  void copy_patch(const BFloat16* x, int64_t pixel, int64_t channels, BFloat16* patch) const {
    Sweep::Place place = sweep_.place(pixel % sweep_.outputs());
    const BFloat16* image = x + pixel / sweep_.outputs() * sweep_.inputs() * in_;
    if (place.deep.size() * place.down.size() * place.across.size() < sweep_.taps()) {
      std::fill_n(patch, sweep_.taps() * channels, BFloat16{});
    }
    // Where the taps across a row are adjacent, the first copies for them all.
    int64_t run = channels;
    if (channels == in_ && sweep_.width.dilation == 1 && !place.across.empty()) {
      run *= place.across.size();
      place.across.end = place.across.begin + 1;
    }
    sweep_.for_each_tap(place, [&](int64_t tap, int64_t source) {
      std::memcpy(patch + tap * channels, image + source * in_, run * sizeof(BFloat16));
    });
  }

  Sweep sweep_;
  int64_t in_;
  int64_t out_;
  int64_t pixels_;
  int64_t channel_block_;
  int64_t sums_size_;  // these three count floats
  int64_t patches_size_;
  int64_t packing_size_;
};

}  // namespace

// Short patches and few filters do not repay the copies.
bool suits_patches(const ConvShape& shape) {
  return shape.groups == 1 && shape.out_channels >= 64 && shape.in_channels * element_count(shape.window.size) >= 64;
}

std::shared_ptr<const Conv> make_patch_weight_grad(const ConvShape& shape) {
  return std::make_shared<BlockedWeightGrad<PatchWeightGrad>>(shape);
}

}  // namespace gradloom::cpu
