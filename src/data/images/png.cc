#include <png.h>

#include <algorithm>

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

  Decoded decode() {
    check(info_ != nullptr, "libpng cannot start");
    int passes = 1;
    guarded([&] {
      png_set_read_fn(png_, this, read);
      png_read_info(png_, info_);
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_strip_alpha(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    const int64_t height = png_get_image_height(png_, info_);
    const int64_t width = png_get_image_width(png_, info_);
    const int64_t channels = png_get_channels(png_, info_);
    check_image_size(height, width);
    Tensor pixels(DType::kU8, {height, width, channels});
    guarded([&] {
      for (int64_t row = 0; row < passes * height; ++row) {
        png_read_row(png_, pixels.data<png_byte>() + row % height * width * channels, nullptr);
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

}  // namespace

Decoded decode_png(Bytes file) { return PngDecoder(file).decode(); }

}  // namespace gradloom::data
