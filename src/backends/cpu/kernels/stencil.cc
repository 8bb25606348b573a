#include "backends/cpu/kernels/stencil.h"

#include <algorithm>
#include <utility>

namespace gradloom::cpu {
namespace {

int64_t target_length(const SweepAxis& axis, bool backward) { return backward ? axis.input : axis.output; }
int64_t source_length(const SweepAxis& axis, bool backward) { return backward ? axis.output : axis.input; }

}  // namespace

std::vector<Tap> taps_at(const SweepAxis& axis, bool backward, int64_t target, int64_t tap_size, int64_t pixel_size) {
  std::vector<Tap> taps;
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    const int64_t distance = target - axis.source(0, tap);
    if (backward && distance % axis.stride != 0) continue;
    const int64_t source = backward ? distance / axis.stride : axis.source(target, tap);
    if (source >= 0 && source < source_length(axis, backward)) taps.push_back({tap * tap_size, source * pixel_size});
  }
  if (backward) std::ranges::reverse(taps);
  return taps;
}

Stencil::Stencil(const Sweep& sweep, int64_t channels, int64_t tap_size, bool backward)
    : taps_across_(sweep.width.taps),
      slides_(sweep.width.stride == 1 && sweep.width.dilation == 1 && taps_across_ >= 3),
      source_size_((backward ? sweep.outputs() : sweep.inputs()) * channels),
      source_row_size_(source_length(sweep.width, backward) * channels),
      source_step_((backward ? 1 : sweep.width.stride) * channels),
      target_row_size_(target_length(sweep.width, backward) * channels),
      target_step_((backward ? sweep.width.stride : 1) * channels) {
  const int64_t tap_row = sweep.width.taps * tap_size;
  for (int64_t z = 0; z < target_length(sweep.depth, backward); ++z) {
    const std::vector<Tap> deep_taps = taps_at(sweep.depth, backward, z, sweep.height.taps * tap_row,
                                               source_length(sweep.height, backward) * source_row_size_);
    for (int64_t y = 0; y < target_length(sweep.height, backward); ++y) {
      const std::vector<Tap> down_taps = taps_at(sweep.height, backward, y, tap_row, source_row_size_);
      std::vector<Tap>& row = rows_.emplace_back();
      for (const Tap deep : deep_taps) {
        for (const Tap down : down_taps) row.push_back({deep.weights + down.weights, deep.source + down.source});
      }
    }
  }
  if (slides_) {
    cut_evenly(sweep.width, backward, channels, tap_size);
  } else {
    cut_where_taps_change(sweep.width, backward, channels, tap_size);
  }
}

void Stencil::cut_evenly(const SweepAxis& axis, bool backward, int64_t channels, int64_t tap_size) {
  const int64_t width = target_length(axis, backward), strips = ceil_div(width, kStripPixels);
  for (int64_t strip = 0; strip < strips; ++strip) {
    const int64_t x = width * strip / strips, source = backward ? x + axis.pad - (axis.taps - 1) : x - axis.pad;
    std::vector<Tap> taps(axis.taps);
    for (int64_t i = 0; i < axis.taps; ++i) {
      taps[i] = {(backward ? axis.taps - 1 - i : i) * tap_size, (source + i) * channels};
    }
    const Interval inside = {-source, source_length(axis, backward) - source};
    columns_.push_back({x * channels, width * (strip + 1) / strips - x, std::move(taps), inside});
  }
}

void Stencil::cut_where_taps_change(const SweepAxis& axis, bool backward, int64_t channels, int64_t tap_size) {
  // Going backward, only pixels that are a stride apart can have the same taps.
  const int64_t phases = backward ? axis.stride : 1;
  const int64_t width = target_length(axis, backward);
  for (int64_t phase = 0; phase < std::min(phases, width); ++phase) {
    for (int64_t x = phase; x < width; x += phases) {
      std::vector<Tap> taps = taps_at(axis, backward, x, tap_size, channels);
      if (x > phase && columns_.back().count < kStripPixels &&
          std::ranges::equal(columns_.back().taps, taps, {}, &Tap::weights, &Tap::weights)) {
        ++columns_.back().count;
      } else {
        columns_.push_back({x * channels, 1, std::move(taps)});
      }
    }
  }
  std::ranges::sort(columns_, {}, &Columns::first);
}

Interval Stencil::source_span(Interval rows) const {
  Interval span = {0, 0};
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (const Tap tap : rows_[row % rows_per_image()]) {
      const int64_t first = row / rows_per_image() * source_size_ + tap.source;
      span = {span.empty() ? first : std::min(span.begin, first), std::max(span.end, first + source_row_size_)};
    }
  }
  return span;
}

}  // namespace gradloom::cpu
