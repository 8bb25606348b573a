#include "backends/cpu/kernels/conv_regions.h"

#include <algorithm>
#include <utility>

namespace gradloom::cpu {

Regions::Regions(const ConvShape& shape, bool backward) {
  const Sweep sweep(shape.input, shape.window);
  const std::array sweeps = {sweep.depth, sweep.height, sweep.width};
  Lookup unit = {backward ? shape.out_channels : shape.in_channels, 1};
  int64_t tap_unit = 1;
  for (int i = 2; i >= 0; --i) {
    const SweepAxis& axis = sweeps[i];
    const int64_t phases = backward ? axis.stride : 1, length = backward ? axis.input : axis.output;
    axes_[i].step = {unit.offset * (backward ? 1 : axis.stride), unit.row * phases};
    std::vector<Band>& bands = axes_[i].bands;
    for (int64_t phase = 0; phase < std::min(phases, length); ++phase) {
      for (int64_t at = phase; at < length; at += phases) {
        std::vector<Tap> taps = taps_at(axis, backward, at, tap_unit, unit.offset);
        if (at > phase && std::ranges::equal(bands.back().taps, taps, {}, &Tap::weights, &Tap::weights)) {
          ++bands.back().count;
        } else {
          bands.push_back({at * unit.row, 1, std::move(taps)});
        }
      }
    }
    unit = {unit.offset * (backward ? axis.output : axis.input), unit.row * length};
    tap_unit *= axis.taps;
  }
  image_step_ = unit;
  cut_into_chunks(shape.batch);
}

void Regions::cut_into_chunks(int64_t batch) {
  const Shape grid = {std::ssize(axes_[0].bands), std::ssize(axes_[1].bands), std::ssize(axes_[2].bands)};
  std::vector<std::pair<int64_t, Chunk>> by_first_row;
  Ints at(3);
  for (int64_t region = 0; region < element_count(grid); ++region, advance(at, grid)) {
    Chunk chunk{.bands = {at[0], at[1], at[2]}, .first = 0, .pixels = 1, .taps = 1};
    int64_t pixels = batch;
    for (int axis = 0; axis < 3; ++axis) {
      pixels *= band(chunk, axis).count;
      chunk.taps *= std::ssize(band(chunk, axis).taps);
    }
    for (; chunk.first < pixels; chunk.first += kChunkPixels) {
      Lookup first_pixel{};
      list_pixels(chunk, &first_pixel);
      by_first_row.emplace_back(first_pixel.row, chunk).second.pixels = std::min(kChunkPixels, pixels - chunk.first);
    }
  }
  std::ranges::sort(by_first_row, {}, &std::pair<int64_t, Chunk>::first);
  for (const auto& [row, chunk] : by_first_row) {
    chunks_.emplace_back(chunk).work_before = work_;
    work_ += chunk.pixels * std::max<int64_t>(1, chunk.taps);
  }
}

std::span<const Chunk> Regions::chunks(Interval work) const {
  return {std::ranges::lower_bound(chunks_, work.begin, {}, &Chunk::work_before),
          std::ranges::lower_bound(chunks_, work.end, {}, &Chunk::work_before)};
}

std::span<Lookup> Regions::list_pixels(const Chunk& chunk, Lookup* table) const {
  const Band &deep = band(chunk, 0), &down = band(chunk, 1), &across = band(chunk, 2);
  const Lookup z_step = axes_[0].step, y_step = axes_[1].step, x_step = axes_[2].step;
  const int64_t first_row = deep.first_row + down.first_row + across.first_row;
  const int64_t line = chunk.first / across.count, plane = line / down.count;
  int64_t x = chunk.first % across.count, y = line % down.count, z = plane % deep.count, image = plane / deep.count;
  for (int64_t done = 0; done < chunk.pixels; x = 0) {
    const int64_t offset = image * image_step_.offset + z * z_step.offset + y * y_step.offset;
    const int64_t row = first_row + image * image_step_.row + z * z_step.row + y * y_step.row;
    for (const int64_t end = std::min(across.count, x + chunk.pixels - done); x < end; ++x) {
      table[done++] = {offset + x * x_step.offset, row + x * x_step.row};
    }
    if (++y < down.count) continue;
    y = 0;
    if (++z < deep.count) continue;
    z = 0;
    ++image;
  }
  return {table, table + chunk.pixels};
}

std::span<Lookup> Regions::list_patch(const Chunk& chunk, int64_t channels, int64_t tap_step, int64_t channel_step,
                                      Lookup* table) const {
  Lookup* end = table;
  for (const Tap deep : band(chunk, 0).taps) {
    for (const Tap down : band(chunk, 1).taps) {
      for (const Tap across : band(chunk, 2).taps) {
        const int64_t offset = deep.source + down.source + across.source;
        const int64_t row = (deep.weights + down.weights + across.weights) * tap_step;
        for (int64_t c = 0; c < channels; ++c) *end++ = {offset + c, row + c * channel_step};
      }
    }
  }
  return {table, end};
}

}  // namespace gradloom::cpu
