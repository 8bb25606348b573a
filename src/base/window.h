#pragma once

#include "base/shape.h"

namespace gradloom {

// How a convolution's or a pooling's window slides. Each list has an entry for each spatial axis.
struct Window {
  Ints size;
  Ints strides;
  Ints dilations;  // 1 means that taps are adjacent
  Ints pads_begin;
  Ints pads_end;

  int64_t rank() const { return std::ssize(size); }
  // The number of positions on each axis, over an input of these spatial lengths.
  Shape positions(const Shape& input) const;
};

}  // namespace gradloom
