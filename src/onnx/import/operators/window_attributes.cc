#include "onnx/import/operators/window_attributes.h"

#include "base/lists.h"

namespace gradloom::onnx {
namespace {

void check_range(const std::string& name, const Ints& list, int64_t least) {
  check(std::ranges::all_of(list, [&](int64_t value) { return value >= least && value <= INT32_MAX; }),
        "its {} {} should be from {} to {}", name, to_string(list), least, INT32_MAX);
}

}  // namespace

Shape space_of(Value channels_first) {
  check(channels_first.rank() >= 3, "{} has no spatial axis", channels_first.type());
  return sublist(channels_first.shape(), 2);
}

Ints axis_list(const Context& n, const std::string& name, int64_t count, int64_t least) {
  Ints list = n.ints(name, Ints(count, least));
  check(std::ssize(list) == count, "its {} {} should have {} entries", name, to_string(list), count);
  check_range(name, list, least);
  return list;
}

Window explicit_window(const Context& n, const Ints& size) {
  check_range("window lengths", size, 1);
  const int64_t rank = std::ssize(size);
  const Ints pads = axis_list(n, "pads", 2 * rank, 0);
  return {size, axis_list(n, "strides", rank, 1), axis_list(n, "dilations", rank, 1), sublist(pads, 0, rank),
          sublist(pads, rank)};
}

Window read_window(const Context& n, const Ints& size, const Shape& space) {
  check(size.size() == space.size(), "a window of {} does not fit {} spatial axes", to_string(size), space.size());
  Window window = explicit_window(n, size);
  const std::string mode = auto_pad(n);
  if (mode == "NOTSET") return window;
  const Ints listed = chain(window.pads_begin, window.pads_end);
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t stride = window.strides[axis];
    const int64_t last_start = round_up(space[axis], stride) - stride;
    share_padding(n, window, axis, mode == "VALID" ? 0 : last_start + extent(window, axis) - space[axis]);
  }
  check(listed == Ints(listed.size(), 0) || listed == chain(window.pads_begin, window.pads_end),
        "its pads {} contradict its auto_pad {}", to_string(listed), mode);
  return window;
}

std::string auto_pad(const Context& n) {
  const std::string mode = n.choice("auto_pad", "", {"", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  return mode.empty() ? "NOTSET" : mode;
}

void share_padding(const Context& n, Window& window, int64_t axis, int64_t total) {
  total = std::max<int64_t>(total, 0);
  window.pads_begin[axis] = auto_pad(n) == "SAME_UPPER" ? total / 2 : total - total / 2;
  window.pads_end[axis] = total - window.pads_begin[axis];
}

}  // namespace gradloom::onnx
