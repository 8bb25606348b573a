// What each format's decoder gives: 1 or 3 channels, turned as the file stores them.
#pragma once

#include "data/images/decode.h"

namespace gradloom::data {

struct Decoded {
  Image image;
  int orientation = 1;  // EXIF's
};

Decoded decode_jpeg(Bytes file, const Excess& excess);
Decoded decode_png(Bytes file);
// A pixel is the two bytes of a u16.
Decoded decode_png_labels(Bytes file);
// These leave out the pixels.
Decoded measure_jpeg(Bytes file);
Decoded measure_png(Bytes file);

// Fails past the limit on an image's size.
void check_image_size(int64_t height, int64_t width);
// From the TIFF structure that EXIF is. 1 is upright, and stands for whatever cannot be read.
int exif_orientation(Bytes tiff);
constexpr bool is_transposed(int orientation) { return orientation >= 5; }

}  // namespace gradloom::data
