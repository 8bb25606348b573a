// What the tests of convolution and pooling share: random windows, and their meaning spelt out.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "base/window.h"

namespace gradloom::cpu {

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}
  int64_t roll(int64_t least, int64_t most) { return least + static_cast<int64_t>(engine_() % (most - least + 1)); }

 private:
  std::mt19937 engine_;
};

struct WindowOverInput {
  Shape input;
  Window window;
};

// Any stride, dilation and padding, over `rank` axes that each have up to `slack` more elements than they need.
inline WindowOverInput random_window(Dice& dice, int64_t rank, int64_t slack) {
  WindowOverInput result;
  Window& window = result.window;
  for (int64_t axis = 0; axis < rank; ++axis) {
    window.size.push_back(dice.roll(1, rank == 3 ? 3 : 5));
    window.strides.push_back(dice.roll(1, 3));
    window.dilations.push_back(dice.roll(0, 2) == 0 ? dice.roll(2, 3) : 1);
    const int64_t widest_pad = dice.roll(0, 3) == 0 ? 4 : 1;
    window.pads_begin.push_back(dice.roll(0, widest_pad));
    window.pads_end.push_back(dice.roll(0, widest_pad));
    const int64_t span = (window.size[axis] - 1) * window.dilations[axis] + 1;
    const int64_t least = std::max<int64_t>(1, span - window.pads_begin[axis] - window.pads_end[axis]);
    result.input.push_back(least + dice.roll(0, slack));
  }
  return result;
}

inline std::string describe(const Shape& input, const Window& window) {
  return strf("input {} size {} strides {} dilations {} pads {} {}", to_string(input), to_string(window.size),
              to_string(window.strides), to_string(window.dilations), to_string(window.pads_begin),
              to_string(window.pads_end));
}

// A tap of the window at an output position, and the input position under it. All are row-major.
struct Contact {
  int64_t position;
  int64_t tap;
  int64_t source;
};

// Every contact outside the padding, in order of position and then tap.
inline std::vector<Contact> contacts(const Shape& input, const Window& window) {
  const Shape output = window.positions(input);
  std::vector<Contact> result;
  Ints position(input.size());
  Ints tap(input.size());
  for (int64_t p = 0, positions = element_count(output); p < positions; ++p, advance(position, output)) {
    for (int64_t t = 0, taps = element_count(window.size); t < taps; ++t, advance(tap, window.size)) {
      int64_t source = 0;
      bool inside = true;
      for (size_t axis = 0; axis < input.size(); ++axis) {
        const int64_t at =
            position[axis] * window.strides[axis] + tap[axis] * window.dilations[axis] - window.pads_begin[axis];
        inside = inside && at >= 0 && at < input[axis];
        source = source * input[axis] + at;
      }
      if (inside) result.push_back({p, t, source});
    }
  }
  return result;
}

}  // namespace gradloom::cpu
