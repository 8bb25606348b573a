#include "data/images/codecs.h"

#include "data/byte_stream.h"

namespace gradloom::data {

Image blank_image(int64_t height, int64_t width, int white) {
  constexpr int64_t kMaxPixels = 1 << 28;
  check(height > 0 && width > 0, "found an image of {} by {} pixels; {}", width, height, kReplaceFile);
  check(height <= kMaxPixels / width, "found {} by {} pixels, expected at most {} in all; make the image smaller",
        width, height, kMaxPixels);
  return {.full = {height, width}, .white = white};
}

void allocate_pixels(Image& image, int64_t channels) {
  image.pixels = Tensor(image.white > 255 ? DType::kU16 : DType::kU8, {image.full[0], image.full[1], channels});
}

void fail_as_damaged(std::string_view format, std::string_view cause) {
  fail("cannot be read as {} ({}); {}, or remove it", format, cause, kReplaceFile);
}

int exif_orientation(Bytes exif) {
  constexpr size_t kOrientationTag = 0x112;
  constexpr size_t kEntryBytes = 12;
  const Bytes tiff = exif.subspan(text_of(exif).starts_with(kExifPrefix) ? kExifPrefix.size() : 0);
  const auto number = [&](size_t offset, size_t bytes) -> size_t {
    if (offset + bytes > tiff.size()) return 0;
    const Bytes digits = tiff.subspan(offset, bytes);
    return decode_unsigned({digits.begin(), digits.end()}, tiff[0] == 'I' ? std::endian::little : std::endian::big);
  };
  const size_t directory = number(4, 4);
  for (size_t i = 0, count = number(directory, 2); i < count; ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    const size_t value = number(entry + 8, 2);
    if (number(entry, 2) == kOrientationTag && value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

}  // namespace gradloom::data
