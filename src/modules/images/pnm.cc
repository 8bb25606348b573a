// PBM, PGM and PPM: a header of numbers, and then the values, as numbers or as bytes. Leptonica would refuse most
// values of white, and cut 16-bit colours to 8.
#include <algorithm>
#include <charconv>

#include "formats.h"

namespace gradloom::data {
namespace {

class PnmReader {
 public:
  explicit PnmReader(std::string_view file) : kind_(file[1] - '0'), rest_(file.substr(2)) {}

  Decoded read(bool wants_pixels) {
    const int64_t width = number();
    const int64_t height = number();
    const int white = is_bitmap() ? 1 : number();
    if (white < 1 || white > 65535) fail_as_damaged("PNM", strf("its white is {}", white));
    Image image = blank_image(height, width, white);
    const int64_t channels = kind_ % 3 == 0 ? 3 : 1;
    const int64_t row_bytes = kind_ == 4 ? (width + 7) / 8 : width * channels * (white > 255 ? 2 : 1);
    // One space ends the header. A value in text takes at least as many bytes as one that is not.
    if (std::ssize(rest_) <= height * row_bytes) fail_as_damaged("PNM", "it ends early");
    if (!wants_pixels && !is_text()) return {image};
    rest_.remove_prefix(1);
    allocate_pixels(image, channels);
    white > 255 ? fill<std::uint16_t>(image) : fill<std::uint8_t>(image);
    return {image};
  }

 private:
  bool is_text() const { return kind_ <= 3; }
  bool is_bitmap() const { return kind_ % 3 == 1; }

  int number(size_t most_digits = std::string_view::npos) {
    const auto skip_to = [&](size_t next) { rest_.remove_prefix(std::min(next, rest_.size())); };
    for (skip_to(rest_.find_first_not_of(kSpaces)); rest_.starts_with('#'); skip_to(rest_.find_first_not_of(kSpaces))) {
      skip_to(rest_.find_first_of("\r\n"));
    }
    int value = 0;
    const std::string_view digits = rest_.substr(0, most_digits);
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || value < 0) fail_as_damaged("PNM", "a number is missing");
    skip_to(end - rest_.data());
    return value;
  }

  int byte(int64_t at) const { return static_cast<std::uint8_t>(rest_[at]); }

  // In a bitmap, 1 is black.
  int value(int64_t i, const Image& image) {
    if (is_text()) return is_bitmap() ? 1 - number(1) : number();
    if (!is_bitmap()) return image.white > 255 ? byte(2 * i) << 8 | byte(2 * i + 1) : byte(i);
    const int64_t width = image.full[1];
    return 1 - (byte(i / width * ((width + 7) / 8) + i % width / 8) >> (7 - i % width % 8) & 1);
  }

  template <class T>
  void fill(Image& image) {
    T* values = image.pixels.data<T>();
    for (int64_t i = 0, count = image.pixels.size(); i < count; ++i) {
      const int level = value(i, image);
      if (level < 0 || level > image.white)
        fail_as_damaged("PNM", strf("a value is beyond its white, {}", image.white));
      values[i] = level;
    }
  }

  static constexpr std::string_view kSpaces = " \t\r\n\v\f";

  int kind_;  // 1 to 3 for bits, greys and colours as text, and 4 to 6 for those as bytes
  std::string_view rest_;
};

}  // namespace

Decoded read_pnm(Bytes file, bool wants_pixels) { return PnmReader(text_of(file)).read(wants_pixels); }

}  // namespace gradloom::data
