// 3x3 convolutions of stride 1, as 36 matrix products between Winograd's transforms. The transformed operands are
// larger than the originals, so each thread makes them a block at a time, just before it needs them.
//
// The transforms spread a NaN or an infinity over a whole tile. A pass that meets one is done again by plain sums.
#include <algorithm>
#include <atomic>

#include "backends/cpu/kernels/conv_methods.h"
#include "backends/cpu/kernels/conv_sharing.h"
#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/kernels/sweep.h"
#include "backends/cpu/kernels/winograd.h"

namespace gradloom::cpu {
namespace {

constexpr int64_t kTaps = 9;
constexpr int64_t kBlock = kWinogradBlock;
// Transforming a filter costs about as much as applying it to this many tiles, which argues for many tiles at a time.
// The cache argues for few.
constexpr int64_t kFilterCostInTiles = 8;
constexpr int64_t kFewestTiles = 12;
constexpr int64_t kMostTiles = 66;

// Images of these lengths, under the tiles that cover `result`.
TiledImages tiled(const Shape& lengths, int64_t channels, const Shape& result, const Ints& pads = {0, 0}) {
  return {.height = lengths[0],
          .width = lengths[1],
          .channels = channels,
          .tiles_down = ceil_div(result[0], kWinogradTile),
          .tiles_across = ceil_div(result[1], kWinogradTile),
          .pad_top = pads[0],
          .pad_left = pads[1]};
}

TiledImages tiled_x(const ConvShape& shape) {
  return tiled(shape.input, shape.in_channels, shape.window.positions(shape.input), shape.window.pads_begin);
}

TiledImages tiled_y(const ConvShape& shape) {
  const Shape output = shape.window.positions(shape.input);
  return tiled(output, shape.out_channels, output);
}

int64_t planes_size(int64_t rows, int64_t columns) { return Planes{nullptr, rows, columns}.size(); }

// A pass by plain sums. It goes an image at a time, so that it needs little scratch.
class PlainPass {
 public:
  PlainPass(ConvShape shape, ConvPass pass, const ConvTypes& types)
      : pass_(pass),
        images_(std::exchange(shape.batch, 1)),
        x_size_(element_count(shape.input) * shape.in_channels),
        y_size_(element_count(shape.window.positions(shape.input)) * shape.out_channels),
        term_size_(pass == ConvPass::kWeightGrad ? shape.out_channels * shape.in_channels * kTaps : 0),
        conv_(make_summing_conv(shape, pass, types)) {}

  int64_t scratch_bytes() const { return term_size_ * int64_t{sizeof(float)} + conv_->scratch_bytes(); }

  void run(ConstFloatPtr a, ConstFloatPtr b, FloatPtr result, void* scratch) const {
    auto* term = static_cast<float*>(scratch);
    std::fill_n(result.floats(), term_size_, 0.0F);
    for (int64_t i = 0; i < images_; ++i) {
      if (pass_ == ConvPass::kForward) conv_->run(a + i * x_size_, b, result + i * y_size_, scratch);
      if (pass_ == ConvPass::kInputGrad) conv_->run(a + i * y_size_, b, result + i * x_size_, scratch);
      if (pass_ != ConvPass::kWeightGrad) continue;
      conv_->run(a + i * x_size_, b + i * y_size_, term, term + term_size_);
      std::transform(term, term + term_size_, result.floats(), result.floats(), std::plus());
    }
  }

 private:
  ConvPass pass_;
  int64_t images_;
  int64_t x_size_;
  int64_t y_size_;
  int64_t term_size_;  // one image's share of dw
  std::shared_ptr<const Conv> conv_;
};

// The forward pass, and the input gradient, which is a forward pass over dy with the filters flipped and transposed.
// A job is a group of tiles and a block of the result's channels.
class WinogradConv final : public Conv {
 public:
  WinogradConv(int64_t batch, const TiledImages& source, const TiledImages& result, const FilterLayout& filters,
               PlainPass plain)
      : plain_(std::move(plain)),
        source_(source),
        result_(result),
        filters_(filters),
        tiles_(batch * result.tiles_down * result.tiles_across),
        blocks_(ceil_div(result.channels, kBlock)) {
    const int64_t most_tiles = keeps_filters() ? 2 * kFewestTiles : kMostTiles;
    const int64_t groups = round_up(ceil_div(tiles_, most_tiles), parts_to_share(blocks_));
    group_ = std::min(tiles_, std::max(kFewestTiles, ceil_div(tiles_, groups)));
    jobs_ = ceil_div(tiles_, group_) * blocks_;
    threads_ = static_cast<int>(std::min<int64_t>(thread_count(), jobs_));
    input_size_ = planes_size(group_, std::min(kBlock, source.channels));
    output_size_ = planes_size(group_, std::min(kBlock, result.channels));
    thread_size_ = ceil_div(source.channels, kBlock) * input_size_ + output_size_ +
                   planes_size(std::min(kBlock, source.channels), std::min(kBlock, result.channels));
  }

  int64_t scratch_bytes() const override {
    return std::max(threads_ * thread_size_ * int64_t{sizeof(float)}, plain_.scratch_bytes());
  }

  void run(ConstFloatPtr source, ConstFloatPtr w, FloatPtr result, void* scratch) const override {
    std::atomic<bool> is_finite = true;
    parallel_jobs(threads_, jobs_, [&](int64_t job, int64_t previous, int thread) {
      float* own = static_cast<float*>(scratch) + thread * thread_size_;
      if (!run_job(job, previous, source, w.floats(), result, own)) is_finite = false;
    });
    if (!is_finite) plain_.run(source, w, result, scratch);
  }

 private:
  // Filters that make a single block are transformed once for all of a thread's jobs.
  bool keeps_filters() const { return source_.channels <= kBlock && result_.channels <= kBlock; }

  // Returns whether its results are finite.
  bool run_job(int64_t job, int64_t previous, ConstFloatPtr source, const float* w, FloatPtr result,
               float* scratch) const {
    float* filter_space = scratch + output_size_ + ceil_div(source_.channels, kBlock) * input_size_;
    const bool has_inputs = previous >= 0 && previous / blocks_ == job / blocks_;
    const int64_t tile = job / blocks_ * group_;
    const int64_t out = job % blocks_ * kBlock;
    const Planes outputs{scratch, std::min(group_, tiles_ - tile), std::min(kBlock, result_.channels - out)};
    for (int64_t in = 0; in < source_.channels; in += kBlock) {
      const Planes filters{filter_space, std::min(kBlock, source_.channels - in), outputs.columns};
      const Planes inputs{scratch + output_size_ + in / kBlock * input_size_, outputs.rows, filters.rows};
      if (!has_inputs) transform_inputs(source_, source + in, tile, inputs);
      if (previous < 0 || !keeps_filters()) {
        transform_filters(filters_, w + in * filters_.row_stride + out * filters_.column_stride, filters);
      }
      multiply_planes(inputs, /*transpose_a=*/false, filters, outputs, /*accumulate=*/in > 0);
    }
    return restore_outputs(result_, result + out, tile, outputs);
  }

  PlainPass plain_;
  TiledImages source_;
  TiledImages result_;
  FilterLayout filters_;
  int64_t tiles_;
  int64_t blocks_;
  int64_t group_;  // tiles in a job
  int64_t jobs_;
  int threads_;
  // A thread's scratch is one block of outputs, every block of inputs and one block of filters. Sizes count floats.
  int64_t output_size_;
  int64_t input_size_;
  int64_t thread_size_;
};

// A block of dw is a square of channels, and a term is a tile.
class WeightGradBlocks {
 public:
  static constexpr int64_t kFewestTerms = kFewestTiles;

  explicit WeightGradBlocks(const ConvShape& shape)
      : x_(tiled_x(shape)),
        dy_(tiled_y(shape)),
        tiles_(shape.batch * dy_.tiles_down * dy_.tiles_across),
        input_size_(planes_size(std::min(kMostTiles, tiles_), std::min(kBlock, x_.channels))),
        output_size_(planes_size(std::min(kMostTiles, tiles_), std::min(kBlock, dy_.channels))) {}

  int64_t dw_size() const { return dy_.channels * x_.channels * kTaps; }
  int64_t blocks() const { return ceil_div(dy_.channels, kBlock) * ceil_div(x_.channels, kBlock); }
  int64_t terms() const { return tiles_; }
  int64_t scratch_size() const {
    return input_size_ + output_size_ + planes_size(std::min(kBlock, dy_.channels), std::min(kBlock, x_.channels));
  }

  void sum(int64_t block, Interval tiles, ConstFloatPtr x, ConstFloatPtr dy, float* dw, float* scratch) const {
    const int64_t blocks_across = ceil_div(x_.channels, kBlock);
    const int64_t out = block / blocks_across * kBlock;
    const int64_t in = block % blocks_across * kBlock;
    const int64_t group = ceil_div(tiles.end - tiles.begin, ceil_div(tiles.end - tiles.begin, kMostTiles));
    const Planes filters{scratch + input_size_ + output_size_, std::min(kBlock, dy_.channels - out),
                         std::min(kBlock, x_.channels - in)};
    for (int64_t tile = tiles.begin; tile < tiles.end; tile += group) {
      const Planes inputs{scratch, std::min(group, tiles.end - tile), filters.columns};
      const Planes outputs{scratch + input_size_, inputs.rows, filters.rows};
      transform_inputs(x_, x + in, tile, inputs);
      transform_output_grads(dy_, dy + out, tile, outputs);
      multiply_planes(outputs, /*transpose_a=*/true, inputs, filters, /*accumulate=*/tile > tiles.begin);
    }
    restore_filter_grads(x_.channels * kTaps, dw + (out * x_.channels + in) * kTaps, filters);
  }

 private:
  TiledImages x_;
  TiledImages dy_;
  int64_t tiles_;
  int64_t input_size_;
  int64_t output_size_;
};

class WinogradWeightGrad final : public Conv {
 public:
  WinogradWeightGrad(const ConvShape& shape, PlainPass plain)
      : blocks_(shape),
        plain_(std::move(plain)),
        filters_(shape.out_channels),
        filter_size_(shape.in_channels * kTaps) {}

  int64_t scratch_bytes() const override { return std::max(blocks_.scratch_bytes(), plain_.scratch_bytes()); }

  void run(ConstFloatPtr x, ConstFloatPtr dy, FloatPtr dw, void* scratch) const override {
    blocks_.run(x, dy, dw, scratch);
    // What is not finite in x reaches every filter, and what is not in dy reaches every channel of one.
    const bool is_finite = are_finite(dw, 0, 1, filter_size_) && are_finite(dw, filter_size_, filters_, kTaps);
    if (!is_finite) plain_.run(x, dy, dw, scratch);
  }

 private:
  BlockedWeightGrad<WeightGradBlocks> blocks_;
  PlainPass plain_;
  int64_t filters_;
  int64_t filter_size_;
};

}  // namespace

bool suits_winograd(const ConvShape& shape) {
  const Window& window = shape.window;
  if (shape.groups != 1 || window.size != Ints{3, 3} || window.strides != Ints{1, 1} ||
      window.dilations != Ints{1, 1}) {
    return false;
  }
  if (shape.in_channels % kWinogradGrain != 0 || shape.out_channels % kWinogradGrain != 0) return false;
  // Thin images leave most of each tile empty, and a few tiles do not repay transforming the filters.
  const Shape output = window.positions(shape.input);
  const int64_t tiles = shape.batch * ceil_div(output[0], kWinogradTile) * ceil_div(output[1], kWinogradTile);
  return kWinogradPoints * (tiles + kFilterCostInTiles) <= kTaps * shape.batch * element_count(output);
}

std::shared_ptr<const Conv> make_winograd_conv(const ConvShape& shape, ConvPass pass, const ConvTypes& types) {
  const PlainPass plain(shape, pass, types);
  if (pass == ConvPass::kWeightGrad) return std::make_shared<WinogradWeightGrad>(shape, plain);
  const int64_t w_stride = shape.in_channels * kTaps;
  if (pass == ConvPass::kForward) {
    return std::make_shared<WinogradConv>(shape.batch, tiled_x(shape), tiled_y(shape),
                                          FilterLayout{.row_stride = kTaps, .column_stride = w_stride}, plain);
  }
  const Ints dy_pads = {2 - shape.window.pads_begin[0], 2 - shape.window.pads_begin[1]};
  const TiledImages dy = tiled(shape.window.positions(shape.input), shape.out_channels, shape.input, dy_pads);
  const TiledImages dx = tiled(shape.input, shape.in_channels, shape.input);
  return std::make_shared<WinogradConv>(
      shape.batch, dy, dx, FilterLayout{.row_stride = w_stride, .column_stride = kTaps, .flipped = true}, plain);
}

}  // namespace gradloom::cpu
