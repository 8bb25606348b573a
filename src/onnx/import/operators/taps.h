// Reading images at positions that are data.
#pragma once

#include "ir/builder.h"

namespace gradloom::onnx {

// The pixels of one axis that some samples mix, and their weights. The last axis counts a sample's taps. Positions are
// whole floats, and one outside the image is read as zero.
struct Taps {
  Value positions;
  Value weights;
};

Taps nearest_taps(Value position);
Taps linear_taps(Value position);
Taps cubic_taps(Value position);

// Each pixel that each sample mixes, times its weight, as [samples..., taps, channels]. `images` is
// [count, space..., channels]. The index of each sample's image, and its taps on each axis, broadcast to the samples.
Value weighted_pixels(Value images, Value image_index, const std::vector<Taps>& axes);

}  // namespace gradloom::onnx
