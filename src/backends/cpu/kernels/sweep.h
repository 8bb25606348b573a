// A window's path over an input, in the form that inner loops want: always three axes, and nothing on the heap.
#pragma once

#include <algorithm>

#include "base/window.h"

namespace gradloom::cpu {

struct Interval {
  int64_t begin;
  int64_t end;
};

struct SweepAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;  // before the input; `output` implies the padding after it

  // Where in the input a tap of the window at an output position falls, which may be in the padding.
  int64_t source(int64_t position, int64_t tap) const { return position * stride + tap * dilation - pad; }
  bool holds(int64_t source) const { return source >= 0 && source < input; }
  // The taps of the window at `position` that miss the padding.
  Interval taps_inside(int64_t position) const { return inside(source(position, 0), dilation, taps); }
  // The positions at which `tap` misses the padding.
  Interval positions_inside(int64_t tap) const { return inside(source(0, tap), stride, output); }

 private:
  // The i in [0, count) for which the input holds first + i * step.
  Interval inside(int64_t first, int64_t step, int64_t count) const {
    const int64_t begin = first >= 0 ? 0 : std::min(count, ceil_div(-first, step));
    const int64_t end = first + (count - 1) * step < input ? count : ceil_div(input - first, step);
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

  // Calls `visit(tap, source)` for each tap of the window at `position` that misses the padding, in order. All three
  // are row-major indices.
  template <class Visit>
  void for_each_tap(int64_t position, const Visit& visit) const {
    const int64_t row = position / width.output;
    const int64_t z = row / height.output;
    const int64_t y = row % height.output;
    const int64_t x = position % width.output;
    const Interval deep = depth.taps_inside(z);
    const Interval down = height.taps_inside(y);
    const Interval across = width.taps_inside(x);
    for (int64_t i = deep.begin; i < deep.end; ++i) {
      for (int64_t j = down.begin; j < down.end; ++j) {
        const int64_t source_row = depth.source(z, i) * height.input + height.source(y, j);
        for (int64_t k = across.begin; k < across.end; ++k) {
          visit((i * height.taps + j) * width.taps + k, source_row * width.input + width.source(x, k));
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
