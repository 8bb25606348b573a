// Any convolution, as products between a chunk of pixels, the elements of their patches and a panel of channels. The
// forward pass and the input gradient sum over the patch.
#include <algorithm>
#include <array>

#include "backends/cpu/kernels/bf16_products.h"
#include "backends/cpu/kernels/conv_methods.h"
#include "backends/cpu/kernels/conv_panels.h"
#include "backends/cpu/kernels/conv_regions.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/parallel.h"

namespace gradloom::cpu {
namespace {

// The shape with its source's channels counted in words.
ConvShape in_words(ConvShape shape, bool backward, int64_t per_word) {
  (backward ? shape.out_channels : shape.in_channels) /= per_word;
  return shape;
}

// Whether each patch is new to the cache: it overlaps no neighbour, in an input that is too large to be there already.
bool reads_from_memory(const ConvShape& shape) {
  constexpr int64_t kCachedElements = 1 << 19;
  return shape.window.strides.back() >= shape.window.size.back() &&
         shape.batch * element_count(shape.input) * shape.in_channels > kCachedElements;
}

// The scratch holds the weights as [panels, taps, source channels, panel width], and then a space for each thread. If
// the source is bf16, a pair of its channels is one 32-bit word, and counts as one channel.
class IndirectConv final : public Conv {
 public:
  IndirectConv(const ConvShape& shape, bool backward, const ConvTypes& types)
      : backward_(backward),
        prefetches_(!backward && reads_from_memory(shape)),
        per_word_(is_half(types.a) ? 2 : 1),
        pack_rows_(per_word_ == 2 ? bf16_products()->pack_columns : pack_columns),
        multiply_(per_word_ == 2 ? bf16_products()->multiply : multiply),
        groups_(shape.groups),
        sources_((backward ? shape.out_channels : shape.in_channels) / groups_ / per_word_),
        targets_((backward ? shape.in_channels : shape.out_channels) / groups_),
        taps_(element_count(shape.window.size)),
        regions_(in_words(shape, backward, per_word_), backward),
        panels_(cut_into_panels(groups_, targets_)),
        panel_size_(round_up(taps_ * sources_ * panels_[0].width, kLineFloats)),
        thread_size_(std::max(table_size(taps_) + (is_half(types.result) ? kChunkPixels * groups_ * targets_ : 0),
                              round_up(packing_block() * per_word_ * taps_ * panels_[0].width, kLineFloats))) {
    const int64_t chunks = std::ssize(regions_.chunks({0, regions_.work()})), panels = std::ssize(panels_);
    const int64_t worthwhile = std::min(chunks * panels, regions_.work() * sources_ * panels / kWorkPerThread);
    threads_ = static_cast<int>(std::clamp<int64_t>(worthwhile, 1, thread_count()));
    parts_ = threads_ == 1 ? 1 : std::min(panels, ceil_div(kJobsPerThread * threads_, chunks));
  }

  int64_t scratch_bytes() const override {
    return (std::ssize(panels_) * panel_size_ + threads_ * thread_size_) * int64_t{sizeof(float)};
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
                   .accumulate = first > 0,
                   .prefetches_rows = prefetches_ && i == panels.begin});
      }
    }
  }

  bool backward_;
  bool prefetches_;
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

}  // namespace

bool suits_pairs(const ConvShape& shape, ConvPass pass) {
  const int64_t sources = pass == ConvPass::kInputGrad ? shape.out_channels : shape.in_channels;
  return pass != ConvPass::kWeightGrad && sources / shape.groups % 2 == 0 && bf16_products()->multiply != nullptr;
}

std::shared_ptr<const Conv> make_indirect_conv(const ConvShape& shape, ConvPass pass, const ConvTypes& types) {
  if (pass == ConvPass::kWeightGrad) return make_indirect_weight_grad(shape);
  return std::make_shared<IndirectConv>(shape, /*backward=*/pass == ConvPass::kInputGrad, types);
}

}  // namespace gradloom::cpu
