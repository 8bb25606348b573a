// Image files, as Pillow's exif_transpose and convert give them.
#pragma once

#include <array>
#include <functional>

#include "preprocess/resize.h"

namespace gradloom::data {

using Bytes = std::span<const std::uint8_t>;

using Colour = std::array<std::uint8_t, 3>;

// From an image's height and width: by what factor it is larger than is needed.
using Excess = std::function<double(int64_t height, int64_t width)>;

// Upright, with 1 or 3 channels, and without alpha. Its errors leave the path for the caller to name.
Image decode_image(const std::string& path, int64_t channels, const Excess& excess);

// Of that image, from its header alone.
Size image_size(const std::string& path);

struct Mask {
  Tensor
      labels;  // a lossless file's grey values or palette indices as they are stored, upright, as u16 [height, width]
  std::vector<Colour> palette;
  bool had_alpha;
};
Mask decode_mask(const std::string& path);

// The image's white, which is 255 unless it has more than 8 bits. Fails on such damage as is cheap to find.
int inspect_image(const std::string& path);

}  // namespace gradloom::data
