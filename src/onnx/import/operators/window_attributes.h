// The attributes that convolutions and poolings share.
#pragma once

#include "base/window.h"
#include "onnx/import/context.h"

namespace gradloom::onnx {

// The axes after the batch and the channels, of which there must be at least one.
Shape space_of(Value channels_first);

// A list with `count` entries, each from `least` to 2^31 - 1. If the attribute is absent, they are all `least`.
Ints axis_list(const Context& n, const std::string& name, int64_t count, int64_t least);

// A window of `size`, with the node's strides, dilations and explicit pads.
Window explicit_window(const Context& n, const Ints& size);
// The same, with auto_pad resolved for an input of these spatial lengths.
Window read_window(const Context& n, const Ints& size, const Shape& space);

// The attribute auto_pad: NOTSET, VALID, SAME_UPPER or SAME_LOWER.
std::string auto_pad(const Context& n);
// Shares out the padding of one axis. An odd element goes at the end for SAME_UPPER, and otherwise at the beginning.
void share_padding(const Context& n, Window& window, int64_t axis, int64_t total);

// The distance from a window's first tap to just past its last.
inline int64_t extent(const Window& window, int64_t axis) {
  return (window.size[axis] - 1) * window.dilations[axis] + 1;
}

}  // namespace gradloom::onnx
