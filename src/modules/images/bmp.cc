#include <allheaders.h>

#include <memory>

#include "data/byte_stream.h"
#include "formats.h"

namespace gradloom::data {
namespace {

// Where the header has each field.
enum Field : std::uint8_t {
  kPixelsOffset = 10,
  kHeaderSize = 14,
  kWidth = 18,
  kHeight = 22,
  kBits = 28,
  kCompression = 30,
  kPixelsSize = 34,
  kMasks = 54
};

int64_t field(Bytes file, size_t offset, size_t bytes = 4) {
  if (offset + bytes > file.size()) fail_as_damaged("BMP", "it ends early");
  return decode_unsigned(std::string(text_of(file.subspan(offset, bytes))), std::endian::little);
}

// Leptonica tells nothing before it allocates, and knows only one place for each colour in a pixel.
Image read_bmp_header(Bytes file) {
  constexpr int kMasked = 3;
  check(field(file, kHeaderSize) >= 40, "found an OS/2 bitmap, which is not supported; convert or remove it");
  const int64_t bits = field(file, kBits, 2);
  const int64_t compression = field(file, kCompression);
  const bool has_usual_masks = compression == kMasked && bits == 32 && field(file, kMasks) == 0xff0000 &&
                               field(file, kMasks + 4) == 0xff00 && field(file, kMasks + 8) == 0xff;
  check((compression == 0 || has_usual_masks) && bits != 16,
        "found a BMP with compression, 16 bits or unusual colour masks, which is not supported; convert or remove it");
  const int64_t width = static_cast<std::int32_t>(field(file, kWidth));
  const int64_t height = std::abs(int64_t{static_cast<std::int32_t>(field(file, kHeight))});  // negative from the top
  const Image image = blank_image(height, width);
  if (field(file, kPixelsOffset) < kHeaderSize + field(file, kHeaderSize))
    fail_as_damaged("BMP", "its header is invalid");
  if (field(file, kPixelsOffset) + (width * bits + 31) / 32 * 4 * height > std::ssize(file)) {
    fail_as_damaged("BMP", "it ends early");
  }
  return image;
}

// The file as Leptonica takes it. It refuses even the usual masks, and a size of the pixels that counts some padding,
// and takes whatever lies between the header and the pixels for a palette.
std::vector<std::uint8_t> simplified(Bytes file) {
  std::vector<std::uint8_t> copy(file.begin(), file.end());
  const auto set = [&](size_t offset, int64_t value) {
    for (size_t i = 0; i < 4; ++i) copy[offset + i] = value >> (8 * i);
  };
  set(kCompression, 0);
  set(kPixelsSize, 0);
  if (field(file, kBits, 2) > 8) {
    copy.erase(copy.begin() + kMasks, copy.begin() + field(file, kPixelsOffset));
    set(kHeaderSize, kMasks - kHeaderSize);
    set(kPixelsOffset, kMasks);
  }
  return copy;
}

struct Destroy {
  void operator()(PIX* pix) const { pixDestroy(&pix); }
};

}  // namespace

Decoded read_bmp(Bytes file, bool wants_pixels) {
  Decoded decoded = {read_bmp_header(file)};
  if (!wants_pixels) return decoded;
  [[maybe_unused]] static const int kLoudness = setMsgSeverity(L_SEVERITY_NONE);
  const std::vector<std::uint8_t> content = simplified(file);
  const std::unique_ptr<PIX, Destroy> pix(pixReadMemBmp(content.data(), content.size()));
  if (!pix) fail_as_damaged("BMP", "its header is invalid");
  const int bits = pixGetDepth(pix.get());
  PIXCMAP* map = pixGetColormap(pix.get());
  for (int i = 0; map != nullptr && bits <= 8 && i < pixcmapGetCount(map); ++i) {
    int red = 0;
    int green = 0;
    int blue = 0;
    pixcmapGetColor(map, i, &red, &green, &blue);
    decoded.palette.push_back({static_cast<l_uint8>(red), static_cast<l_uint8>(green), static_cast<l_uint8>(blue)});
  }
  if (bits < 8) decoded.image.white = (1 << bits) - 1;
  allocate_pixels(decoded.image, bits > 8 ? 3 : 1);
  auto* next = decoded.image.pixels.data<std::uint8_t>();
  for (int y = 0; y < decoded.image.full[0]; ++y) {
    for (int x = 0; x < decoded.image.full[1]; ++x) {
      l_uint32 value = 0;
      pixGetPixel(pix.get(), x, y, &value);
      if (bits > 8) {
        for (const int shift : {L_RED_SHIFT, L_GREEN_SHIFT, L_BLUE_SHIFT}) *next++ = value >> shift;
      } else {  // Leptonica's bitmaps have 1 for black
        *next++ = bits == 1 && map == nullptr ? 1 - value : value;
      }
    }
  }
  return decoded;
}

}  // namespace gradloom::data
