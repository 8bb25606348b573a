// The weight gradient as a matrix product of dy with patches: a row for each output pixel, which holds the input under
// its window as [taps, channels]. Patches are gathered a cacheful at a time.
#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels/conv_methods.h"
#include "backends/cpu/kernels/conv_sharing.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/stencil.h"
#include "base/tensor.h"

namespace gradloom::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kPatchesAtOnce = 192;
// Channels are cut into blocks that keep a patch about this long.
constexpr int64_t kPatchLength = 288;

int64_t aligned(int64_t floats) { return round_up(floats, kAlignment / kFloatBytes); }

// Runs are short, and a call of memcpy would cost more than the copy.
inline void copy_run(const float* from, int64_t length, float* to) {
  if (length < 4) {
    for (const int64_t i : {int64_t{0}, length / 2, length - 1}) to[i] = from[i];
    return;
  }
  for (int64_t i = 0; i + 4 < length; i += 4) std::memcpy(to + i, from + i, 4 * sizeof(float));
  std::memcpy(to + length - 4, from + length - 4, 4 * sizeof(float));
}

class Patches {
 public:
  // Each patch has room for `block` of the input's channels.
  Patches(const ConvShape& shape, int64_t block) : Patches(shape, block, Sweep(shape.input, shape.window)) {}

  int64_t taps() const { return taps_; }
  int64_t length() const { return taps_ * block_; }
  int64_t strips() const { return strips_; }
  // The floats that gather() needs.
  int64_t buffer_size() const { return aligned((kPatchesAtOnce + kStripPixels) * length()); }

  // Gathers the first `channels` of each pixel of x, and calls `use(first, count)` whenever `buffer` holds enough
  // patches, with the output pixels that they belong to.
  template <class Use>
  void gather(Interval strips, const float* x, int64_t channels, float* buffer, const Use& use) const {
    int64_t first = 0, count = 0;
    stencil_.for_each_strip(strips, [&](const Strip& strip) {
      if (count == 0) first = strip.target / channels_;
      gather_strip(strip, x + strip.image, channels, buffer + count * length());
      count += strip.pixels;
      if (count < kPatchesAtOnce) return;
      use(first, count);
      count = 0;
    });
    if (count > 0) use(first, count);
  }

 private:
  Patches(const ConvShape& shape, int64_t block, const Sweep& sweep)
      : stencil_(sweep, shape.in_channels, block, /*backward=*/false),
        channels_(shape.in_channels),
        block_(block),
        taps_(sweep.taps()),
        strips_(shape.batch * stencil_.strips_per_image()),
        taps_touch_(block == shape.in_channels && sweep.width.dilation == 1) {}

  void gather_strip(const Strip& strip, const float* image, int64_t channels, float* patches) const {
    const int64_t across = std::ssize(strip.column_taps), patch = length();
    if (std::ssize(strip.row_taps) * across * channels < patch) std::fill_n(patches, strip.pixels * patch, 0.0F);
    const int64_t taps_in_run = taps_touch_ ? across : 1;
    for (const Tap row : strip.row_taps) {
      for (int64_t tap = 0; tap < across; tap += taps_in_run) {
        const float* from = image + row.source + strip.column_taps[tap].source;
        float* to = patches + row.weights + strip.column_taps[tap].weights;
        for (int64_t i = 0; i < strip.pixels; ++i) {
          copy_run(from + i * strip.source_step, taps_in_run * channels, to + i * patch);
        }
      }
    }
  }

  Stencil stencil_;
  int64_t channels_;
  int64_t block_;
  int64_t taps_;
  int64_t strips_;
  bool taps_touch_;  // a row of taps is one run, in the input and in the patch
};

// A block of dw is some of the input channels, and a term is a strip.
class PatchWeightGrad {
 public:
  static constexpr int64_t kFewestTerms = kPatchesAtOnce / kStripPixels;

  explicit PatchWeightGrad(const ConvShape& shape)
      : in_(shape.in_channels),
        out_(shape.out_channels),
        block_(ceil_div(in_, ceil_div(in_ * element_count(shape.window.size), kPatchLength))),
        patches_(shape, block_),
        sums_size_(aligned(patches_.length() * out_)) {}

  int64_t dw_size() const { return out_ * in_ * patches_.taps(); }
  int64_t blocks() const { return ceil_div(in_, block_); }
  int64_t terms() const { return patches_.strips(); }
  int64_t scratch_size() const {
    return sums_size_ + patches_.buffer_size() + gemm_scratch_bytes(out_, kPatchesAtOnce + kStripPixels) / kFloatBytes;
  }

  void sum(int64_t block, Interval strips, const float* x, const float* dy, float* dw, float* scratch) const {
    const int64_t taps = patches_.taps(), length = patches_.length();
    const int64_t first = block * block_, channels = std::min(block_, in_ - first);
    float* sums = scratch;
    float* buffer = sums + sums_size_;
    MatrixView so_far;
    patches_.gather(strips, x + first, channels, buffer, [&](int64_t pixel, int64_t count) {
      gemm({.m = length,
            .n = out_,
            .k = count,
            .a = {buffer, 1, length},
            .b = {dy + pixel * out_, out_},
            .c = sums,
            .c_stride = out_,
            .addend = so_far},
           buffer + patches_.buffer_size());
      so_far = {sums, out_};
    });

    // From [taps, block, out] to [out, in, taps], a cache line of the sums at a time.
    constexpr int64_t kLine = kAlignment / kFloatBytes;
    for (int64_t out = 0; out < out_; out += kLine) {
      const int64_t count = std::min(kLine, out_ - out);
      for (int64_t c = 0; c < channels; ++c) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          const float* from = sums + (tap * block_ + c) * out_ + out;
          float* to = dw + (out * in_ + first + c) * taps + tap;
          for (int64_t i = 0; i < count; ++i) to[i * in_ * taps] = from[i];
        }
      }
    }
  }

 private:
  int64_t in_;
  int64_t out_;
  int64_t block_;
  Patches patches_;
  int64_t sums_size_;
};

}  // namespace

std::shared_ptr<const Conv> make_patch_weight_grad(const ConvShape& shape) {
  return std::make_shared<BlockedWeightGrad<PatchWeightGrad>>(shape);
}

}  // namespace gradloom::cpu
