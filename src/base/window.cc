#include "base/window.h"

#include "base/error.h"

namespace gradloom {

Shape Window::positions(const Shape& input) const {
  const auto check_list = [&](const char* name, const Ints& list, int64_t least) {
    check(list.size() == input.size(), "the window's {} {} do not fit {} spatial axes", name, to_string(list),
          input.size());
    for (const int64_t value : list) {
      check(value >= least && value <= INT32_MAX, "the window's {} {} are out of range", name, to_string(list));
    }
  };
  check_list("lengths", size, 1);
  check_list("strides", strides, 1);
  check_list("dilations", dilations, 1);
  check_list("pads", pads_begin, 0);
  check_list("pads", pads_end, 0);

  Shape counts;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    const int64_t slack = input[axis] + pads_begin[axis] + pads_end[axis] - (size[axis] - 1) * dilations[axis] - 1;
    check(slack >= 0, "a window of {} does not fit in a padded input of {}", to_string(size), to_string(input));
    counts.push_back(slack / strides[axis] + 1);
  }
  return counts;
}

}  // namespace gradloom
