#include <png.h>

#include <algorithm>
#include <cstring>

#include "data/byte_stream.h"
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

  // For labels, values of any depth stay as they are stored, and so do the indices into a palette.
  Decoded decode(bool is_for_labels) {
    check(info_ != nullptr, "libpng cannot start");
    int passes = 1;
    guarded([&] {
      png_set_read_fn(png_, this, read);
      png_read_info(png_, info_);
      if (is_for_labels) {
        png_set_packing(png_);
      } else {
        png_set_expand(png_);
        png_set_strip_16(png_);
      }
      png_set_strip_alpha(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    const int64_t height = png_get_image_height(png_, info_);
    const int64_t width = png_get_image_width(png_, info_);
    const int64_t bytes = png_get_channels(png_, info_) * png_get_bit_depth(png_, info_) / 8;  // of a pixel
    check_image_size(height, width);
    Tensor pixels(DType::kU8, {height, width, bytes});
    guarded([&] {
      for (int64_t row = 0; row < passes * height; ++row) {
        png_read_row(png_, pixels.data<png_byte>() + row % height * width * bytes, nullptr);
      }
      png_read_end(png_, info_);
    });
    png_uint_32 exif_bytes = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &exif_bytes, &exif);
    return {{pixels, {height, width}}, exif_orientation({exif, exif_bytes})};
  }

 private:
  // libpng reports an error by a jump, so `calls` must own nothing.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) == 0) return calls();  // NOLINT(*-setjmp-longjmp, cert-err52-cpp)
    fail("cannot be read as PNG ({}); {}, or remove it", message_, kReplaceFile);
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

// A pixel has one value or three, each of one byte or of two, the higher first.
Tensor labels_of(const Tensor& pixels) {
  const int64_t width = pixels.shape()[1];
  const int64_t bytes = pixels.shape()[2];
  const int64_t each = bytes % 2 == 0 ? 2 : 1;
  Tensor labels(DType::kU8, {pixels.shape()[0], width, 2});
  const auto* pixel = pixels.data<std::uint8_t>();
  for (int64_t i = 0, count = pixels.size() / bytes; i < count; ++i, pixel += bytes) {
    if (!std::equal(pixel + each, pixel + bytes, pixel)) {
      fail("found a colour in row {}, column {}, expected labels; save the mask as grey values, or with a palette",
           i / width, i % width);
    }
    const std::uint16_t label = each == 2 ? pixel[0] << 8 | pixel[1] : pixel[0];
    std::memcpy(labels.data() + 2 * i, &label, sizeof label);
  }
  return labels;
}

}  // namespace

Decoded decode_png(Bytes file) { return PngDecoder(file).decode(false); }

Decoded decode_png_labels(Bytes file) {
  Decoded decoded = PngDecoder(file).decode(true);
  decoded.image.pixels = labels_of(decoded.image.pixels);
  return decoded;
}

// EXIF may follow the pixels, and libpng would decode those to reach it. A chunk is its length, its kind, its content
// and a checksum.
Decoded measure_png(Bytes file) {
  constexpr size_t kSignatureBytes = 8;
  constexpr size_t kFrameBytes = 12;
  Decoded decoded;
  for (size_t at = kSignatureBytes; at + kFrameBytes <= file.size();) {
    const Bytes content = file.subspan(at + 8, std::min<size_t>(png_get_uint_32(&file[at]), file.size() - at - 8));
    const auto is = [&](std::string_view kind) { return std::ranges::equal(file.subspan(at + 4, 4), kind); };
    if (is("IHDR") && content.size() >= 8) {
      decoded.image.full = {png_get_uint_32(&content[4]), png_get_uint_32(content.data())};
    }
    if (is("eXIf")) decoded.orientation = exif_orientation(content);
    at += kFrameBytes + content.size();
  }
  const auto [height, width] = decoded.image.full;
  check(std::min(height, width) > 0 && std::max(height, width) <= INT32_MAX, "found no size in the PNG file; {}",
        kReplaceFile);
  check_image_size(height, width);
  return decoded;
}

}  // namespace gradloom::data
