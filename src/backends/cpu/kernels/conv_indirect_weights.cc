// The weight gradient of any convolution: the indirect product, summed over the pixels.
#include <algorithm>
#include <array>

#include "backends/cpu/kernels/conv_methods.h"
#include "backends/cpu/kernels/conv_panels.h"
#include "backends/cpu/kernels/conv_regions.h"
#include "backends/cpu/kernels/conv_sharing.h"

namespace gradloom::cpu {
namespace {

// A block of dw is some input channels of some panels, and a term is a unit of the regions' work.
class IndirectWeightGrad {
 public:
  static constexpr int64_t kFewestTerms = 8 * kChunkPixels;

  explicit IndirectWeightGrad(const ConvShape& shape)
      : groups_(shape.groups),
        in_(shape.in_channels / groups_),
        out_(shape.out_channels / groups_),
        taps_(element_count(shape.window.size)),
        regions_(shape, /*backward=*/false),
        panels_(cut_into_panels(groups_, out_)),
        channel_block_(channel_block(in_, taps_)),
        panel_size_(round_up(channel_block_ * taps_ * panels_[0].width, kLineFloats)),
        panel_block_(std::clamp<int64_t>(kCachedSums / panel_size_, 1, std::ssize(panels_))) {}

  int64_t dw_size() const { return groups_ * out_ * in_ * taps_; }
  int64_t blocks() const { return ceil_div(in_, channel_block_) * ceil_div(std::ssize(panels_), panel_block_); }
  int64_t terms() const { return regions_.work(); }
  int64_t scratch_size() const {
    return panel_block_ * panel_size_ + table_size(taps_) + kChunkPixels * panels_[0].width;
  }

  void sum(int64_t block, Interval work, ConstFloatPtr x, ConstFloatPtr dy, float* dw, float* scratch) const {
    const int64_t blocks_across = ceil_div(in_, channel_block_), first_panel = block / blocks_across * panel_block_;
    const int64_t first = block % blocks_across * channel_block_, channels = std::min(channel_block_, in_ - first);
    const std::span panels(&panels_[first_panel], std::min(panel_block_, std::ssize(panels_) - first_panel));
    float* sums = scratch;  // [panels, channels, taps, panel width]
    auto* table = reinterpret_cast<Lookup*>(sums + panel_block_ * panel_size_);
    float* packed_dy = sums + panel_block_ * panel_size_ + table_size(taps_);
    std::fill_n(sums, std::ssize(panels) * panel_size_, 0.0F);

    std::array<Lookup, kChunkPixels> pixel_table, dense_table;
    for (const Chunk& chunk : regions_.chunks(work)) {
      const std::span patch = regions_.list_patch(chunk, channels, 1, taps_, table);
      const std::span pixels = regions_.list_pixels(chunk, pixel_table.data());
      const std::span packed_pixels = number_rows(pixels, dense_table.data());
      for (int64_t i = 0; i < std::ssize(panels); ++i) {
        const Panel& panel = panels[i];
        const ConstFloatPtr columns = dy + (panel.group * out_ + panel.first);
        IndirectProduct product{.rows = patch,
                                .terms = pixels,
                                .columns = panel.width,
                                .a = x.floats() + panel.group * in_ + first,
                                .b = columns.floats(),
                                .b_stride = groups_ * out_,
                                .c = sums + i * panel_size_,
                                .c_stride = panel.width,
                                .accumulate = true};
        if (!dy.is_f32() || packs(panel)) {
          pack_term_rows(pixels, columns, product.b_stride, panel.columns, packed_dy);
          product.terms = packed_pixels;
          product.b = packed_dy;
          product.b_stride = panel.width;
        }
        multiply(product);
      }
    }
    for (int64_t i = 0; i < std::ssize(panels); ++i) {
      unpack(panels[i], sums + i * panel_size_, channels * taps_, dw + first * taps_);
    }
  }

 private:
  static constexpr int64_t kCachedSums = 32768;
  static constexpr int64_t kShortPatch = 32;

  // Rows of dy that are far apart share cache sets, but a short patch does not repay copying them.
  bool packs(const Panel& panel) const {
    return panel.columns < panel.width || (panel.width < groups_ * out_ && in_ * taps_ > kShortPatch);
  }

  // Transposes `length` rows of sums, a cache line of dw at a time.
  void unpack(const Panel& panel, const float* sums, int64_t length, float* dw) const {
    for (int64_t begin = 0; begin < length; begin += kLineFloats) {
      const int64_t end = std::min(length, begin + kLineFloats);
      for (int64_t column = 0; column < panel.columns; ++column) {
        float* filter = dw + (panel.group * out_ + panel.first + column) * in_ * taps_;
        for (int64_t i = begin; i < end; ++i) filter[i] = sums[i * panel.width + column];
      }
    }
  }

  int64_t groups_;
  int64_t in_;  // channels in a group
  int64_t out_;
  int64_t taps_;
  Regions regions_;
  std::vector<Panel> panels_;
  int64_t channel_block_;
  int64_t panel_size_;
  int64_t panel_block_;
};

}  // namespace

std::shared_ptr<const Conv> make_indirect_weight_grad(const ConvShape& shape) {
  return std::make_shared<BlockedWeightGrad<IndirectWeightGrad>>(shape);
}

}  // namespace gradloom::cpu
