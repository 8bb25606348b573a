#pragma once

#include "data/images/decode.h"

namespace gradloom::data {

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
