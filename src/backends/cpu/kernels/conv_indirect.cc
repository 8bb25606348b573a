// Any convolution, as products between a chunk of pixels, the elements of their patches and a panel of channels. The
// forward pass and the input gradient sum over the patch, and the weight gradient sums over the pixels.
#include <algorithm>
#include <array>

#include "backends/cpu/kernels/bf16_products.h"
#include "backends/cpu/kernels/conv_methods.h"
#include "backends/cpu/kernels/conv_product.h"
#include "backends/cpu/kernels/conv_regions.h"
#include "backends/cpu/kernels/conv_sharing.h"
#include "backends/cpu/kernels/gemm.h"
#include "base/tensor.h"

namespace gradloom::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kLine = kAlignment / kFloatBytes;
// Channels are cut into blocks that keep a patch about this long.
constexpr int64_t kPatchLength = 512;

int64_t channel_block(int64_t channels, int64_t taps) {
  const int64_t most = std::max<int64_t>(1, kPatchLength / std::max<int64_t>(1, taps));
  return channels <= most ? channels : most < kLine ? most : most - most % kLine;
}

// The floats that the table of a patch takes.
int64_t table_size(int64_t taps) {
  return round_up(std::max(kPatchLength, taps) * int64_t{sizeof(Lookup)} / kFloatBytes, kLine);
}

// The same pixels, with rows that count from 0.
std::span<Lookup> number_rows(std::span<const Lookup> pixels, Lookup* table) {
  for (int64_t i = 0; i < std::ssize(pixels); ++i) table[i] = {pixels[i].offset, i};
  return {table, pixels.size()};
}

// Some of one group's channels.
struct Panel {
  int64_t group;
  int64_t first;  // within the group
  int64_t columns;
  int64_t width;  // with padding
};

std::vector<Panel> cut_into_panels(int64_t groups, int64_t channels) {
  std::vector<Panel> panels;
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t first = 0; first < channels; first += widest_panel()) {
      const int64_t columns = std::min(widest_panel(), channels - first);
      panels.push_back({group, first, columns, round_up(columns, vector_lanes())});
    }
  }
  return panels;
}

// The shape with its source's channels counted in words.
ConvShape in_words(ConvShape shape, bool backward, int64_t per_word) {
  (backward ? shape.out_channels : shape.in_channels) /= per_word;
  return shape;
}

// The scratch holds the weights as [panels, taps, source channels, panel width], and then a space for each thread. If
// the source is bf16, a pair of its channels is one 32-bit word, and counts as one channel.
class IndirectConv final : public Conv {
 public:
  IndirectConv(const ConvShape& shape, bool backward, const ConvTypes& types)
      : backward_(backward),
        per_word_(is_half(types.a) ? 2 : 1),
        pack_rows_(per_word_ == 2 ? bf16_products()->pack_columns : pack_columns),
        multiply_(per_word_ == 2 ? bf16_products()->multiply : multiply),
        groups_(shape.groups),
        sources_((backward ? shape.out_channels : shape.in_channels) / groups_ / per_word_),
        targets_((backward ? shape.in_channels : shape.out_channels) / groups_),
        taps_(element_count(shape.window.size)),
        regions_(in_words(shape, backward, per_word_), backward),
        panels_(cut_into_panels(groups_, targets_)),
        panel_size_(round_up(taps_ * sources_ * panels_[0].width, kLine)),
        thread_size_(std::max(table_size(taps_) + (is_half(types.result) ? kChunkPixels * groups_ * targets_ : 0),
                              round_up(packing_block() * per_word_ * taps_ * panels_[0].width, kLine))) {
    const int64_t chunks = std::ssize(regions_.chunks({0, regions_.work()})), panels = std::ssize(panels_);
    const int64_t worthwhile = std::min(chunks * panels, regions_.work() * sources_ * panels / kWorkPerThread);
    threads_ = static_cast<int>(std::clamp<int64_t>(worthwhile, 1, thread_count()));
    parts_ = threads_ == 1 ? 1 : std::min(panels, ceil_div(kJobsPerThread * threads_, chunks));
  }

  int64_t scratch_bytes() const override {
    return (std::ssize(panels_) * panel_size_ + threads_ * thread_size_) * kFloatBytes;
  }

  void run(ConstFloatPtr source, ConstFloatPtr w, FloatPtr target, void* scratch) const override {
    const int64_t panels = std::ssize(panels_);
    auto* packed = static_cast<float*>(scratch);
    float* spaces = packed + panels * panel_size_;
    const int64_t blocks = ceil_div(sources_, packing_block()), jobs = panels * blocks;
    parallel(static_cast<int>(std::min<int64_t>(threads_, jobs)), [&](int thread, int threads) {
      for (int64_t job = jobs * thread / threads; job < jobs * (thread + 1) / threads; ++job) {
        pack(panels_[job / blocks], job % blocks * packing_block(), w.floats(), packed + job / blocks * panel_size_,
             spaces + thread * thread_size_);
      }
    });
    // The threads share the work of all the parts, laid end to end.
    parallel(threads_, [&](int thread, int threads) {
      const int64_t work = regions_.work();
      const int64_t begin = parts_ * work * thread / threads, end = parts_ * work * (thread + 1) / threads;
      for (int64_t part = begin / work; part * work < end; ++part) {
        for (const Chunk& chunk : regions_.chunks({begin - part * work, end - part * work})) {
          convolve(chunk, {panels * part / parts_, panels * (part + 1) / parts_}, source.as<float>(), packed, target,
                   spaces + thread * thread_size_);
        }
      }
    });
  }

 private:
  static constexpr int64_t kJobsPerThread = 8;

  // Few enough channels that their weights stay in the L1 cache between the two steps of packing.
  int64_t packing_block() const { return std::min(sources_, ceil_div(64, per_word_ * taps_)); }

  // Transposes one block of channels into `space`, as [channels, taps, width], and then sorts the rows by tap.
  void pack(const Panel& panel, int64_t first_word, const float* w, float* packed, float* space) const {
    const int64_t sources = sources_ * per_word_, first = first_word * per_word_, width = panel.width;
    const int64_t channels = std::min(packing_block() * per_word_, sources - first);
    w += panel.group * sources * targets_ * taps_;
    if (backward_) {
      for (int64_t c = 0; c < channels; ++c) {
        const MatrixView filters = {w + ((first + c) * targets_ + panel.first) * taps_, 1, taps_};
        pack_columns(filters, taps_, panel.columns, width, space + c * taps_ * width);
      }
    } else {
      const MatrixView filters = {w + (panel.first * sources + first) * taps_, 1, sources * taps_};
      pack_columns(filters, channels * taps_, panel.columns, width, space);
    }
    for (int64_t tap = 0; tap < taps_; ++tap) {
      pack_rows_({space + tap * width, taps_ * width}, channels, width, width,
                 packed + (tap * sources_ + first_word) * width);
    }
  }

  int64_t first_channel(int64_t panel) const {
    return panel < std::ssize(panels_) ? panels_[panel].group * targets_ + panels_[panel].first : groups_ * targets_;
  }

  // A 16-bit target is summed in the thread's space, after the table of the patch.
  void convolve(const Chunk& chunk, Interval panels, const float* source, const float* packed, FloatPtr target,
                float* space) const {
    std::array<Lookup, kChunkPixels> pixel_table, dense_table;
    const std::span pixels = regions_.list_pixels(chunk, pixel_table.data());
    const int64_t begin = first_channel(panels.begin), columns = first_channel(panels.end) - begin;
    auto* table = reinterpret_cast<Lookup*>(space);
    if (target.is_f32()) {
      return sum(chunk, pixels, panels, source, packed, target.floats() + begin, groups_ * targets_, table);
    }
    float* sums = space + table_size(taps_);
    sum(chunk, number_rows(pixels, dense_table.data()), panels, source, packed, sums, columns, table);
    unpack_rows(sums, pixels, target + begin, groups_ * targets_, columns);
  }

  // `sums` starts at the first of the panels.
  void sum(const Chunk& chunk, std::span<const Lookup> pixels, Interval panels, const float* source,
           const float* packed, float* sums, int64_t stride, Lookup* table) const {
    const int64_t block = channel_block(sources_, chunk.taps);
    std::span<const Lookup> patch;
    for (int64_t first = 0; first < sources_; first += block) {
      const int64_t channels = std::min(block, sources_ - first);
      if (first == 0 || channels < block) patch = regions_.list_patch(chunk, channels, sources_, 1, table);
      for (int64_t i = panels.begin; i < panels.end; ++i) {
        const Panel& panel = panels_[i];
        multiply_({.rows = pixels,
                   .terms = patch,
                   .columns = panel.columns,
                   .a = source + panel.group * sources_ + first,
                   .b = packed + i * panel_size_ + first * panel.width,
                   .b_stride = panel.width,
                   .c = sums + first_channel(i) - first_channel(panels.begin),
                   .c_stride = stride,
                   .accumulate = first > 0});
      }
    }
  }

  bool backward_;
  int64_t per_word_;
  decltype(&pack_columns) pack_rows_;
  decltype(&multiply) multiply_;
  int64_t groups_;
  int64_t sources_;  // channels in a group
  int64_t targets_;
  int64_t taps_;
  Regions regions_;
  std::vector<Panel> panels_;
  int64_t panel_size_;
  int64_t thread_size_;
  int threads_;
  int64_t parts_;  // of the panels, when there are too few chunks to share out
};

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
        panel_size_(round_up(channel_block_ * taps_ * panels_[0].width, kLine)),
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
    for (int64_t begin = 0; begin < length; begin += kLine) {
      const int64_t end = std::min(length, begin + kLine);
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

bool suits_pairs(const ConvShape& shape, ConvPass pass) {
  const int64_t sources = pass == ConvPass::kInputGrad ? shape.out_channels : shape.in_channels;
  return pass != ConvPass::kWeightGrad && sources / shape.groups % 2 == 0;
}

std::shared_ptr<const Conv> make_indirect_conv(const ConvShape& shape, ConvPass pass, const ConvTypes& types) {
  if (pass == ConvPass::kWeightGrad) return std::make_shared<BlockedWeightGrad<IndirectWeightGrad>>(shape);
  return std::make_shared<IndirectConv>(shape, /*backward=*/pass == ConvPass::kInputGrad, types);
}

}  // namespace gradloom::cpu
