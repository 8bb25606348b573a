// 3x3 convolutions of stride 1, as 36 matrix products between Winograd's transforms. The transformed operands are
// larger than the originals, so each thread makes them a block at a time, just before it needs them.
#include <algorithm>
#include <numeric>

#include "backends/cpu/kernels/conv_methods.h"
#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/kernels/partial_sums.h"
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

// Into how many parts to cut each of `jobs` equal jobs, so that the threads get nearly even shares.
int64_t parts_to_share(int64_t jobs) {
  const int64_t threads = thread_count();
  return std::min(threads / std::gcd(threads, jobs), ceil_div(4 * threads, jobs));
}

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

int64_t planes_size(int64_t rows, int64_t columns) { return Planes{nullptr, rows, columns}.size(); }

// The forward pass, and the input gradient, which is a forward pass over dy with the filters flipped and transposed.
// A job is a group of tiles and a block of the result's channels.
class WinogradConv final : public Conv {
 public:
  WinogradConv(int64_t batch, const TiledImages& source, const TiledImages& result, const FilterLayout& filters)
      : source_(source),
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

  int64_t scratch_bytes() const override { return threads_ * thread_size_ * int64_t{sizeof(float)}; }

  void run(const float* source, const float* w, float* result, void* scratch) const override {
    parallel(threads_, [&](int thread, int threads) {
      run_jobs(jobs_ * thread / threads, jobs_ * (thread + 1) / threads, source, w, result,
               static_cast<float*>(scratch) + thread * thread_size_);
    });
  }

 private:
  // Filters that make a single block are transformed once for all of a thread's jobs.
  bool keeps_filters() const { return source_.channels <= kBlock && result_.channels <= kBlock; }

  void run_jobs(int64_t begin, int64_t end, const float* source, const float* w, float* result, float* scratch) const {
    float* filter_space = scratch + output_size_ + ceil_div(source_.channels, kBlock) * input_size_;
    for (int64_t job = begin; job < end; ++job) {
      const int64_t tile = job / blocks_ * group_;
      const int64_t out = job % blocks_ * kBlock;
      const Planes outputs{scratch, std::min(group_, tiles_ - tile), std::min(kBlock, result_.channels - out)};
      for (int64_t in = 0; in < source_.channels; in += kBlock) {
        const Planes filters{filter_space, std::min(kBlock, source_.channels - in), outputs.columns};
        const Planes inputs{scratch + output_size_ + in / kBlock * input_size_, outputs.rows, filters.rows};
        if (job == begin || out == 0) transform_inputs(source_, source + in, tile, inputs);
        if (job == begin || !keeps_filters()) {
          transform_filters(filters_, w + in * filters_.row_stride + out * filters_.column_stride, filters);
        }
        multiply_planes(inputs, /*transpose_a=*/false, filters, outputs, /*accumulate=*/in > 0);
      }
      restore_outputs(result_, result + out, tile, outputs);
    }
  }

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

// A job is a block of dw, summed over one part of the tiles.
class WinogradWeightGrad final : public Conv {
 public:
  WinogradWeightGrad(int64_t batch, const TiledImages& x, const TiledImages& dy)
      : x_(x),
        dy_(dy),
        tiles_(batch * dy.tiles_down * dy.tiles_across),
        blocks_(ceil_div(dy.channels, kBlock) * ceil_div(x.channels, kBlock)),
        parts_(std::min(parts_to_share(blocks_), ceil_div(tiles_, kFewestTiles))),
        group_(ceil_div(tiles_, parts_ * ceil_div(tiles_, parts_ * kMostTiles))),
        threads_(static_cast<int>(std::min<int64_t>(thread_count(), parts_ * blocks_))),
        input_size_(planes_size(group_, std::min(kBlock, x.channels))),
        output_size_(planes_size(group_, std::min(kBlock, dy.channels))),
        thread_size_(input_size_ + output_size_ +
                     planes_size(std::min(kBlock, dy.channels), std::min(kBlock, x.channels))) {}

  int64_t scratch_bytes() const override {
    return (threads_ * thread_size_ + (parts_ > 1 ? parts_ * dw_size() : 0)) * int64_t{sizeof(float)};
  }

  void run(const float* x, const float* dy, float* dw, void* scratch) const override {
    auto* floats = static_cast<float*>(scratch);
    float* partials = parts_ > 1 ? floats + threads_ * thread_size_ : dw;
    const int64_t jobs = parts_ * blocks_;
    parallel(threads_, [&](int thread, int threads) {
      for (int64_t job = jobs * thread / threads; job < jobs * (thread + 1) / threads; ++job) {
        const int64_t part = job / blocks_;
        run_job(part, job % blocks_, x, dy, partials + part * dw_size(), floats + thread * thread_size_);
      }
    });
    if (parts_ > 1) sum_partials(partials, parts_, dw_size(), dw, dw_size());
  }

 private:
  int64_t dw_size() const { return dy_.channels * x_.channels * kTaps; }

  void run_job(int64_t part, int64_t block, const float* x, const float* dy, float* dw, float* scratch) const {
    const int64_t blocks_across = ceil_div(x_.channels, kBlock);
    const int64_t out = block / blocks_across * kBlock;
    const int64_t in = block % blocks_across * kBlock;
    const int64_t begin = tiles_ * part / parts_;
    const int64_t end = tiles_ * (part + 1) / parts_;
    const Planes filters{scratch + input_size_ + output_size_, std::min(kBlock, dy_.channels - out),
                         std::min(kBlock, x_.channels - in)};
    for (int64_t tile = begin; tile < end; tile += group_) {
      const Planes inputs{scratch, std::min(group_, end - tile), filters.columns};
      const Planes outputs{scratch + input_size_, inputs.rows, filters.rows};
      transform_inputs(x_, x + in, tile, inputs);
      transform_output_grads(dy_, dy + out, tile, outputs);
      multiply_planes(outputs, /*transpose_a=*/true, inputs, filters, /*accumulate=*/tile > begin);
    }
    restore_filter_grads(x_.channels * kTaps, dw + (out * x_.channels + in) * kTaps, filters);
  }

  TiledImages x_;
  TiledImages dy_;
  int64_t tiles_;
  int64_t blocks_;
  int64_t parts_;
  int64_t group_;  // tiles transformed at a time
  int threads_;
  // A thread's scratch is one block each of inputs, outputs and filters. Sizes count floats.
  int64_t input_size_;
  int64_t output_size_;
  int64_t thread_size_;
};

}  // namespace

bool suits_winograd(const ConvShape& shape) {
  const Window& window = shape.window;
  if (shape.groups != 1 || window.size != Ints{3, 3} || window.strides != Ints{1, 1} || window.dilations != Ints{1, 1})
    return false;
  if (shape.in_channels % kWinogradGrain != 0 || shape.out_channels % kWinogradGrain != 0) return false;
  // Thin images leave most of each tile empty, and a few tiles do not repay transforming the filters.
  const Shape output = window.positions(shape.input);
  const int64_t tiles = shape.batch * ceil_div(output[0], kWinogradTile) * ceil_div(output[1], kWinogradTile);
  return kWinogradPoints * (tiles + kFilterCostInTiles) <= kTaps * shape.batch * element_count(output);
}

std::shared_ptr<const Conv> make_winograd_conv(const ConvShape& shape, ConvPass pass) {
  const Shape output = shape.window.positions(shape.input);
  const Ints& pads = shape.window.pads_begin;
  const int64_t w_stride = shape.in_channels * kTaps;
  if (pass == ConvPass::kInputGrad) {
    return std::make_shared<WinogradConv>(
        shape.batch, tiled(output, shape.out_channels, shape.input, {2 - pads[0], 2 - pads[1]}),
        tiled(shape.input, shape.in_channels, shape.input),
        FilterLayout{.row_stride = w_stride, .column_stride = kTaps, .flipped = true});
  }
  const TiledImages x = tiled(shape.input, shape.in_channels, output, pads);
  const TiledImages y = tiled(output, shape.out_channels, output);
  if (pass == ConvPass::kWeightGrad) return std::make_shared<WinogradWeightGrad>(shape.batch, x, y);
  return std::make_shared<WinogradConv>(shape.batch, x, y,
                                        FilterLayout{.row_stride = kTaps, .column_stride = w_stride});
}

}  // namespace gradloom::cpu
