// A window's path over an input, in the form that inner loops want: always three axes, and nothing on the heap.
#pragma once

#include <algorithm>

#include "base/window.h"

namespace gradloom::cpu {

struct SweepAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;  // before the input; `output` implies the padding after it

  // Where in the input a tap of the window at an output position falls, which may be in the padding.
  int64_t source(int64_t position, int64_t tap) const { return position * stride + tap * dilation - pad; }
  // The taps of the window at `position` that miss the padding.
  Interval taps_inside(int64_t position) const {
    const int64_t first = source(position, 0);
    const int64_t begin = first >= 0 ? 0 : std::min(taps, ceil_div(-first, dilation));
    const int64_t end = source(position, taps - 1) < input ? taps : ceil_div(input - first, dilation);
    return {begin, std::max(begin, end)};
  }
};

// Axes that the input lacks come first, and have length 1.
struct Sweep {
  SweepAxis depth;
  SweepAxis height;
  SweepAxis width;

  Sweep(const Shape& input, const Window& window)
      : depth(axis(input, window, window.rank() - 3)),
        height(axis(input, window, window.rank() - 2)),
        width(axis(input, window, window.rank() - 1)) {}

  int64_t inputs() const { return depth.input * height.input * width.input; }
  int64_t outputs() const { return depth.output * height.output * width.output; }
  int64_t taps() const { return depth.taps * height.taps * width.taps; }

  // The window at one output position, and its taps that miss the padding.
  struct Place {
    int64_t z, y, x;
    Interval deep, down, across;
  };

  Place place(int64_t position) const {
    const int64_t row = position / width.output;
    const int64_t z = row / height.output;
    const int64_t y = row % height.output;
    const int64_t x = position % width.output;
    return {z, y, x, depth.taps_inside(z), height.taps_inside(y), width.taps_inside(x)};
  }

  // The input position under the first of those taps, or 0 if there are none.
  int64_t first_source(const Place& at) const {
    if (at.deep.empty() || at.down.empty() || at.across.empty()) return 0;
    const int64_t row = depth.source(at.z, at.deep.begin) * height.input + height.source(at.y, at.down.begin);
    return row * width.input + width.source(at.x, at.across.begin);
  }

  // Calls `visit(tap, source)` for each of those taps in order, with row-major indices.
  template <class Visit>
  void for_each_tap(const Place& at, const Visit& visit) const {
    for (int64_t i = at.deep.begin; i < at.deep.end; ++i) {
      for (int64_t j = at.down.begin; j < at.down.end; ++j) {
        const int64_t source_row = depth.source(at.z, i) * height.input + height.source(at.y, j);
        for (int64_t k = at.across.begin; k < at.across.end; ++k) {
          visit((i * height.taps + j) * width.taps + k, source_row * width.input + width.source(at.x, k));
        }
      }
    }
  }

 private:
  static SweepAxis axis(const Shape& input, const Window& window, int64_t i) {
    if (i < 0) return {};
    const int64_t span = (window.size[i] - 1) * window.dilations[i] + 1;
    const int64_t slack = window.pads_begin[i] + input[i] + window.pads_end[i] - span;
    return {.input = input[i],
            .output = slack / window.strides[i] + 1,
            .taps = window.size[i],
            .stride = window.strides[i],
            .dilation = window.dilations[i],
            .pad = window.pads_begin[i]};
  }
};

}  // namespace gradloom::cpu
