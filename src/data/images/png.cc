#include <png.h>

#include <algorithm>
#include <bit>

#include "data/images/codecs.h"

namespace gradloom::data {
namespace {

// libpng's simpler interface corrects gamma and blends alpha, which the usual training pipelines do not.
class PngDecoder {
 public:
  explicit PngDecoder(Bytes file)
      : rest_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, leave, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Decoded decode() {
    check(info_ != nullptr, "libpng cannot start");
    int passes = 1;
    int bits = 8;
    bool had_alpha = false;
    guarded([&] {
      png_set_read_fn(png_, this, read);
      png_read_info(png_, info_);
      bits = png_get_bit_depth(png_, info_);
      png_set_packing(png_);
      if (std::endian::native == std::endian::little) png_set_swap(png_);
      had_alpha = (png_get_color_type(png_, info_) & PNG_COLOR_MASK_ALPHA) != 0;
      png_set_strip_alpha(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    const int64_t height = png_get_image_height(png_, info_);
    Image image = blank_image(height, png_get_image_width(png_, info_), (1 << bits) - 1);
    allocate_pixels(image, png_get_channels(png_, info_));
    auto* const first = reinterpret_cast<png_bytep>(image.pixels.data());
    const int64_t row_bytes = image.pixels.bytes() / height;
    guarded([&] {
      for (int64_t row = 0; row < passes * height; ++row) png_read_row(png_, first + row % height * row_bytes, nullptr);
      png_read_end(png_, info_);
    });
    png_uint_32 exif_bytes = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &exif_bytes, &exif);
    return {image, exif_orientation({exif, exif_bytes}), palette(), false, had_alpha};
  }

 private:
  // An RGB file may suggest one, which is not for its pixels.
  std::vector<Colour> palette() const {
    png_colorp entries = nullptr;
    int count = 0;
    if (png_get_color_type(png_, info_) == PNG_COLOR_TYPE_PALETTE) png_get_PLTE(png_, info_, &entries, &count);
    std::vector<Colour> colours;
    for (const png_color& entry : std::span(entries, count)) colours.push_back({entry.red, entry.green, entry.blue});
    return colours;
  }

  // libpng reports an error by a jump, so `calls` must own nothing.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) == 0) return calls();  // NOLINT(*-setjmp-longjmp, cert-err52-cpp)
    fail_as_damaged("PNG", message_);
  }

  static void leave(png_structp png, png_const_charp message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->message_ = message;
    png_longjmp(png, 1);
  }

  static void read(png_structp png, png_bytep destination, size_t bytes) {
    Bytes& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
    if (bytes > rest.size()) png_error(png, "it ends early");
    std::copy_n(rest.data(), bytes, destination);
    rest = rest.subspan(bytes);
  }

  Bytes rest_;
  std::string message_;
  png_structp png_;
  png_infop info_;
};

// EXIF may follow the pixels, and libpng would decode those to reach it. A chunk is its length, its kind, its content
// and a checksum.
Decoded measure(Bytes file) {
  constexpr size_t kSignatureBytes = 8;
  constexpr size_t kFrameBytes = 12;
  Size size = {};
  int orientation = 1;
  for (size_t at = kSignatureBytes; at + kFrameBytes <= file.size();) {
    const Bytes content = file.subspan(at + 8, std::min<size_t>(png_get_uint_32(&file[at]), file.size() - at - 8));
    const auto is = [&](std::string_view kind) { return std::ranges::equal(file.subspan(at + 4, 4), kind); };
    if (is("IHDR") && content.size() >= 8) size = {png_get_uint_32(&content[4]), png_get_uint_32(content.data())};
    if (is("eXIf")) orientation = exif_orientation(content);
    at += kFrameBytes + content.size();
  }
  return {blank_image(size[0], size[1]), orientation};
}

std::optional<int> glance_at_png(std::string_view start, std::string_view end) {
  constexpr size_t kDepthOffset = 24;
  if (start.size() <= kDepthOffset || end != "IEND\xae\x42\x60\x82") return std::nullopt;
  return start[kDepthOffset] == 16 ? 65535 : 255;
}

}  // namespace

const Codec kPng = {measure, [](Bytes file, const Excess& /*excess*/) { return PngDecoder(file).decode(); },
                    glance_at_png};

}  // namespace gradloom::data
