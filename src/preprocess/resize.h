#pragma once

#include <array>

#include "base/tensor.h"

namespace gradloom::data {

// A height and a width.
using Size = std::array<int64_t, 2>;

struct Image {
  Tensor pixels;  // [height, width, channels], of u8, or of u16 where white is more than 255
  // The height and the width that the file states, which `pixels` may be a fraction of.
  Size full = {};
  int white = 255;
  double reduction = 1;
  // Reduced pixels overhang the picture's end. Once that is turned to the top or the left, this is by how much.
  std::array<double, 2> overhang = {};

  double extent(int axis) const { return static_cast<double>(full[axis]) / reduction; }
};

// Along one axis: resize to `resized`, and keep `length` pixels from `offset` on.
struct Cut {
  int64_t resized;
  int64_t offset;
  int64_t length;
};

// A filter of Pillow's.
struct ResampleKernel {
  std::string_view name;
  double radius;  // 0 for the nearest pixel
  double (*height)(double distance);
};
const ResampleKernel& kernel_named(const std::string& name);

// With antialiasing, rounded as Pillow rounds. It computes only what is kept.
Tensor resize_and_crop(const Image& image, const Cut& rows, const Cut& columns, const ResampleKernel& kernel);

}  // namespace gradloom::data
