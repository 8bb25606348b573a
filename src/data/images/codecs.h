// What each format's decoder gives: the values as the file stores them, and what they mean.
#pragma once

#include <optional>

#include "data/images/decode.h"

namespace gradloom::data {

struct Decoded {
  Image image;                  // with 1 or 3 channels, and a white that may be less than 255
  int orientation = 1;          // EXIF's
  std::vector<Colour> palette;  // unless it is empty, the pixels are indices into it
  bool is_lossy = false;
  bool had_alpha = false;
};

struct Codec {
  // Leaves out the pixels, and finds what damage it can without them.
  Decoded (*measure)(Bytes file);
  Decoded (*decode)(Bytes file, const Excess& excess);
  // An optional quick check. If the file begins and ends as an intact one does, it gives the value of white.
  std::optional<int> (*glance)(std::string_view start, std::string_view end) = nullptr;
};

extern const Codec kJpeg;
extern const Codec kPng;

struct ImageModule {
  Codec bmp;
  Codec gif;
  Codec pnm;
  Codec tiff;
  Codec webp;
};

// An image that has no pixels yet. Fails past the limit on its size.
Image blank_image(int64_t height, int64_t width, int white = 255);
// Gives it pixels of the type that holds its white, which are not initialised.
void allocate_pixels(Image& image, int64_t channels);
[[noreturn]] void fail_as_damaged(std::string_view format, std::string_view cause);

// From EXIF data, with or without its prefix. 1 is upright, and stands for whatever cannot be read.
int exif_orientation(Bytes exif);
constexpr std::string_view kExifPrefix("Exif\0\0", 6);
constexpr bool is_transposed(int orientation) { return orientation >= 5; }

inline std::string_view text_of(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

}  // namespace gradloom::data

// The module's one symbol. Its number changes with anything above.
extern "C" [[gnu::visibility("default")]] const gradloom::data::ImageModule gradloom_images_1;
