#include "backends/cpu/kernels/stencil.h"

#include <algorithm>
#include <utility>

namespace gradloom::cpu {
namespace {

int64_t target_length(const SweepAxis& axis, bool backward) { return backward ? axis.input : axis.output; }
int64_t source_length(const SweepAxis& axis, bool backward) { return backward ? axis.output : axis.input; }

std::vector<Tap> taps_at(const SweepAxis& axis, bool backward, int64_t target) {
  std::vector<Tap> taps;
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    if (backward) {
      const int64_t distance = target - axis.source(0, tap);
      const int64_t position = distance / axis.stride;
      if (distance % axis.stride == 0 && position >= 0 && position < axis.output) taps.push_back({tap, position});
    } else if (axis.holds(axis.source(target, tap))) {
      taps.push_back({tap, axis.source(target, tap)});
    }
  }
  return taps;
}

}  // namespace

Stencil::Stencil(const Sweep& sweep, bool backward)
    : source_size_(backward ? sweep.outputs() : sweep.inputs()),
      source_step_(backward ? 1 : sweep.width.stride),
      target_width_(target_length(sweep.width, backward)),
      target_step_(backward ? sweep.width.stride : 1) {
  const int64_t source_height = source_length(sweep.height, backward);
  const int64_t source_width = source_length(sweep.width, backward);
  for (int64_t z = 0; z < target_length(sweep.depth, backward); ++z) {
    const std::vector<Tap> deep_taps = taps_at(sweep.depth, backward, z);
    for (int64_t y = 0; y < target_length(sweep.height, backward); ++y) {
      std::vector<Tap>& row = rows_.emplace_back();
      for (const Tap deep : deep_taps) {
        for (const Tap down : taps_at(sweep.height, backward, y)) {
          row.push_back({(deep.index * sweep.height.taps + down.index) * sweep.width.taps,
                         (deep.source * source_height + down.source) * source_width});
        }
      }
    }
  }

  // Going backward, only pixels that are a stride apart can have the same taps.
  for (int64_t phase = 0; phase < std::min(target_step_, target_width_); ++phase) {
    for (int64_t x = phase; x < target_width_; x += target_step_) {
      std::vector<Tap> taps = taps_at(sweep.width, backward, x);
      if (x > phase && columns_.back().count < kStripPixels &&
          std::ranges::equal(columns_.back().taps, taps, {}, &Tap::index, &Tap::index)) {
        ++columns_.back().count;
      } else {
        columns_.push_back({x, 1, std::move(taps)});
      }
    }
  }
  std::ranges::sort(columns_, {}, &Columns::first);
}

}  // namespace gradloom::cpu
