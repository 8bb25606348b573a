#include <array>
#include <csetjmp>
#include <cstdio>

// clang-format off: libjpeg's headers need <cstdio> first, and this order.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "data/images/codecs.h"

namespace gradloom::data {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;

// Adobe stores each ink inverted.
Tensor from_cmyk(const Tensor& inks) {
  Tensor pixels(DType::kU8, {inks.shape()[0], inks.shape()[1], 3});
  for (int64_t i = 0; i < pixels.size(); ++i) {
    const std::uint8_t* ink = inks.data<std::uint8_t>() + i / 3 * 4;
    pixels.data<std::uint8_t>()[i] = (ink[i % 3] * ink[3] + 127) / 255;
  }
  return pixels;
}

class JpegDecoder {
 public:
  JpegDecoder() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = leave;
    errors_.emit_message = warn;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&info_); }

  Decoded measure(Bytes file) {
    guarded([&] {
      jpeg_create_decompress(&info_);
      jpeg_mem_src(&info_, file.data(), file.size());
      jpeg_save_markers(&info_, kExifMarker, 0xffff);
      jpeg_read_header(&info_, TRUE);
    });
    return {
        .image = blank_image(info_.image_height, info_.image_width), .orientation = orientation(), .is_lossy = true};
  }

  Decoded decode(Bytes file, const Excess& excess) {
    Decoded decoded = measure(file);
    const auto [height, width] = decoded.image.full;
    // Decoding at a half, a quarter or an eighth is much cheaper. Twice what is needed leaves the filter enough to
    // work with, and these are the factors that libjpeg-turbo has vector code for.
    const double factor = is_transposed(decoded.orientation) ? excess(width, height) : excess(height, width);
    while (info_.scale_denom < 8 && 4 * info_.scale_denom <= factor) info_.scale_denom *= 2;

    guarded([&] { jpeg_start_decompress(&info_); });
    const int channels = info_.output_components;
    check(channels != 2 && channels <= 4, "found a JPEG of {} channels, expected grey, colour or CMYK", channels);
    Tensor pixels(DType::kU8, {info_.output_height, info_.output_width, channels});
    guarded([&] {
      while (info_.output_scanline < info_.output_height) {
        JSAMPROW row = pixels.data<JSAMPLE>() + int64_t{info_.output_scanline} * info_.output_width * channels;
        jpeg_read_scanlines(&info_, &row, 1);
      }
    });
    decoded.image.pixels = channels == 4 ? from_cmyk(pixels) : pixels;
    decoded.image.reduction = info_.scale_denom;
    return decoded;
  }

 private:
  // libjpeg reports an error by a jump, so `calls` must own nothing.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(exit_) == 0) return calls();  // NOLINT(*-setjmp-longjmp, cert-err52-cpp)
    std::array<char, JMSG_LENGTH_MAX> message;
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), message.data());
    fail_as_damaged("JPEG", message.data());
  }

  [[noreturn]] static void leave(j_common_ptr info) {
    std::longjmp(static_cast<JpegDecoder*>(info->client_data)->exit_, 1);  // NOLINT(*-setjmp-longjmp, cert-err52-cpp)
  }

  // After these warnings libjpeg would make pixels up. The other warnings come of intact photos too.
  static void warn(j_common_ptr info, int level) {
    const int code = info->err->msg_code;
    const bool loses_pixels =
        code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC;
    if (level < 0 && loses_pixels) leave(info);
  }

  int orientation() const {
    for (const jpeg_marker_struct* marker = info_.marker_list; marker; marker = marker->next) {
      const Bytes data(marker->data, marker->data_length);
      if (text_of(data).starts_with(kExifPrefix)) return exif_orientation(data);
    }
    return 1;
  }

  jpeg_decompress_struct info_ = {};
  jpeg_error_mgr errors_ = {};
  std::jmp_buf exit_ = {};
};

std::optional<int> glance_at_jpeg(std::string_view /*start*/, std::string_view end) {
  return end.ends_with("\xff\xd9") ? std::optional(255) : std::nullopt;
}

}  // namespace

const Codec kJpeg = {[](Bytes file) { return JpegDecoder().measure(file); },
                     [](Bytes file, const Excess& excess) { return JpegDecoder().decode(file, excess); },
                     glance_at_jpeg};

}  // namespace gradloom::data
