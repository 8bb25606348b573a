// libtiff's simpler interface cuts 16 bits to 8 and multiplies by alpha, so the samples are taken as they are stored.
#include <tiffio.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>

#include "formats.h"

namespace gradloom::data {
namespace {

constexpr int64_t kMaxBlockBytes = int64_t{1} << 31;

// A file in memory, as libtiff sees it.
class TiffFile {
 public:
  explicit TiffFile(Bytes content) : content_(content) {
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(TIFFOpenOptionsAlloc(),
                                                                                   TIFFOpenOptionsFree);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep_error, this);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), [](auto... /*warning*/) { return 1; }, nullptr);
    const auto size = [](thandle_t self) -> toff_t { return static_cast<TiffFile*>(self)->content_.size(); };
    tiff_.reset(TIFFClientOpenExt(
        "", "rm", this, read, read, seek, [](thandle_t) { return 0; }, size, nullptr, nullptr, options.get()));
    expect(tiff_ != nullptr);
  }
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;
  ~TiffFile() = default;

  TIFF* get() const { return tiff_.get(); }

  template <class T>
  T tag(std::uint32_t number, T otherwise = 0) const {
    TIFFGetField(get(), number, &otherwise);
    return otherwise;
  }

  void expect(bool holds) const {
    if (!holds) fail_as_damaged("TIFF", error_.empty() ? "it ends early" : error_);
  }

  // libtiff would go on without a tag that is cut off, such as the palette.
  void check_whole() const {
    expect(!is_cut_);
    const std::uint32_t blocks = TIFFIsTiled(get()) != 0 ? TIFFNumberOfTiles(get()) : TIFFNumberOfStrips(get());
    for (std::uint32_t block = 0; block < blocks; ++block) {
      const std::uint64_t bytes = TIFFGetStrileByteCount(get(), block);
      expect(bytes > 0 && bytes <= content_.size() && TIFFGetStrileOffset(get(), block) <= content_.size() - bytes);
    }
  }

 private:
  static tmsize_t read(thandle_t self, void* destination, tmsize_t wanted) {
    TiffFile& file = *static_cast<TiffFile*>(self);
    const Bytes rest = file.content_.subspan(std::min<size_t>(file.position_, file.content_.size()));
    const tmsize_t bytes = std::min(wanted, std::ssize(rest));
    std::copy_n(rest.data(), bytes, static_cast<std::uint8_t*>(destination));
    file.position_ += bytes;
    file.is_cut_ |= bytes < wanted;
    return bytes;
  }

  static toff_t seek(thandle_t self, toff_t offset, int origin) {
    TiffFile& file = *static_cast<TiffFile*>(self);
    return file.position_ = offset + (origin == SEEK_CUR   ? file.position_
                                      : origin == SEEK_END ? file.content_.size()
                                                           : 0);
  }

  static int keep_error(TIFF* /*tiff*/, void* self, const char* /*where*/, const char* pattern, va_list values) {
    std::array<char, 200> message = {};
    std::ignore = std::vsnprintf(message.data(), message.size(), pattern, values);
    static_cast<TiffFile*>(self)->error_ = message.data();
    return 1;
  }

  Bytes content_;
  toff_t position_ = 0;
  bool is_cut_ = false;
  std::string error_;
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
};

[[noreturn]] void refuse(const std::string& what) {
  fail("found a TIFF with {}, which is not supported; convert or remove it", what);
}

// Smaller copies of the first page may follow it, as previews or as a pyramid.
void check_one_page(const TiffFile& file) {
  const auto is_copy = [&] { return (file.tag<std::uint32_t>(TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) != 0; };
  if (is_copy() || file.tag<std::uint8_t*>(TIFFTAG_DNGVERSION, nullptr) != nullptr)
    refuse("a camera's raw data or a preview");
  if (file.tag<std::uint32_t>(TIFFTAG_IMAGEDEPTH) > 1) refuse("a volume");
  while (TIFFLastDirectory(file.get()) == 0) {
    file.expect(TIFFReadDirectory(file.get()) != 0);
    if (!is_copy()) refuse("several pages");
  }
  if (TIFFCurrentDirectory(file.get()) > 0) file.expect(TIFFSetDirectory(file.get(), 0) != 0);
}

class TiffReader {
 public:
  explicit TiffReader(Bytes content)
      : file_(content),
        bits_(file_.tag<std::uint16_t>(TIFFTAG_BITSPERSAMPLE, 1)),
        samples_(file_.tag<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL, 1)),
        meaning_(file_.tag<std::uint16_t>(TIFFTAG_PHOTOMETRIC)) {}

  Decoded read(bool wants_pixels) {
    check_one_page(file_);
    check_supported();
    const int orientation = file_.tag<std::uint16_t>(TIFFTAG_ORIENTATION, 1);
    const int compression = file_.tag<std::uint16_t>(TIFFTAG_COMPRESSION);
    Decoded decoded = {.image = blank_image(file_.tag<std::uint32_t>(TIFFTAG_IMAGELENGTH),
                                            file_.tag<std::uint32_t>(TIFFTAG_IMAGEWIDTH), (1 << bits_) - 1),
                       .orientation = orientation,
                       .palette = palette(),
                       .is_lossy = compression == COMPRESSION_JPEG || compression == COMPRESSION_OJPEG ||
                                   meaning_ == PHOTOMETRIC_YCBCR};
    file_.check_whole();
    if (!wants_pixels) return decoded;
    allocate_pixels(decoded.image, colours() == 1 ? 1 : 3);
    if (meaning_ == PHOTOMETRIC_YCBCR) {
      convert_luma(decoded.image, orientation);
    } else {
      bits_ > 8 ? fill<std::uint16_t>(decoded.image) : fill<std::uint8_t>(decoded.image);
    }
    return decoded;
  }

 private:
  int colours() const {
    if (meaning_ == PHOTOMETRIC_RGB || meaning_ == PHOTOMETRIC_YCBCR) return 3;
    return meaning_ == PHOTOMETRIC_SEPARATED ? 4 : 1;
  }

  // What the sample after the colours is.
  int extra() const {
    std::uint16_t count = 0;
    const std::uint16_t* kinds = nullptr;
    TIFFGetField(file_.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
    return count > 0 ? kinds[0] : EXTRASAMPLE_UNSPECIFIED;
  }

  void check_supported() const {
    const int format = file_.tag<std::uint16_t>(TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT);
    if (format != SAMPLEFORMAT_UINT) refuse("signed or floating-point values");
    const bool has_bytes = meaning_ == PHOTOMETRIC_PALETTE || meaning_ == PHOTOMETRIC_YCBCR;
    if (bits_ < 1 || bits_ > (has_bytes ? 8 : 16)) refuse(strf("values of {} bits", bits_));
    if (meaning_ > PHOTOMETRIC_YCBCR || meaning_ == PHOTOMETRIC_MASK) refuse("colours other than grey, RGB and CMYK");
    // Further channels of a scientific image are data, which must not be dropped as alpha is.
    const bool has_alpha = samples_ == colours() + 1 && (colours() > 1 || extra() != EXTRASAMPLE_UNSPECIFIED);
    if (samples_ != colours() && !has_alpha) refuse(strf("{} channels", samples_));
    if (TIFFIsCODECConfigured(file_.tag<std::uint16_t>(TIFFTAG_COMPRESSION, COMPRESSION_NONE)) == 0) {
      refuse("an unknown compression");
    }
  }

  std::vector<Colour> palette() const {
    if (meaning_ != PHOTOMETRIC_PALETTE) return {};
    const std::uint16_t* red = nullptr;
    const std::uint16_t* green = nullptr;
    const std::uint16_t* blue = nullptr;
    file_.expect(TIFFGetField(file_.get(), TIFFTAG_COLORMAP, &red, &green, &blue) != 0);
    const auto high = [](std::uint16_t level) { return static_cast<std::uint8_t>(level >> 8); };
    std::vector<Colour> colours(1 << bits_);
    for (size_t i = 0; i < colours.size(); ++i) colours[i] = {high(red[i]), high(green[i]), high(blue[i])};
    return colours;
  }

  // libtiff puts 16-bit values in the machine's order. Others are packed from the highest bit down.
  int value_in(const std::uint8_t* row, int64_t i) const {
    if (bits_ == 8) return row[i];
    std::uint16_t value = 0;
    if (bits_ == 16) {
      std::memcpy(&value, row + 2 * i, sizeof value);
    } else {
      for (int64_t bit = i * bits_; bit < (i + 1) * bits_; ++bit)
        value = value << 1 | (row[bit / 8] >> (7 - bit % 8) & 1);
    }
    return value;
  }

  // As [height, width, samples], from strips or tiles, which hold all the samples of their pixels or one.
  template <class T>
  std::vector<T> read_samples(int64_t height, int64_t width) const {
    TIFF* tiff = file_.get();
    const bool is_tiled = TIFFIsTiled(tiff) != 0;
    const int64_t rows = file_.tag<std::uint32_t>(is_tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, height);
    const int64_t columns = is_tiled ? file_.tag<std::uint32_t>(TIFFTAG_TILEWIDTH) : width;
    const int64_t together = file_.tag<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? 1 : samples_;
    const int64_t row_bytes = (columns * together * bits_ + 7) / 8;
    const int64_t bytes = is_tiled ? TIFFTileSize(tiff) : TIFFStripSize(tiff);
    file_.expect(rows > 0 && columns > 0 && bytes > 0 && bytes <= kMaxBlockBytes);
    Tensor block(DType::kU8, {bytes});
    std::vector<T> values(height * width * samples_);
    std::uint32_t number = 0;
    for (int64_t plane = 0; plane < samples_; plane += together) {
      for (int64_t top = 0; top < height; top += rows) {
        for (int64_t left = 0; left < width; left += columns) {
          const int64_t kept = std::min(rows, height - top);
          const auto decode = is_tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
          file_.expect(decode(tiff, number++, block.data(), bytes) >= kept * row_bytes);
          const int64_t count = std::min(columns, width - left) * together;
          for (int64_t y = 0; y < kept; ++y) {
            const std::uint8_t* row = block.data<std::uint8_t>() + y * row_bytes;
            T* out = &values[((top + y) * width + left) * samples_ + plane];
            for (int64_t i = 0, step = samples_ / together; i < count; ++i) out[i * step] = value_in(row, i);
          }
        }
      }
    }
    return values;
  }

  template <class T>
  void fill(Image& image) const {
    const std::vector<T> values = read_samples<T>(image.full[0], image.full[1]);
    const int64_t white = image.white;
    const int64_t channels = image.pixels.shape()[2];
    const bool is_multiplied = samples_ > channels && extra() == EXTRASAMPLE_ASSOCALPHA;
    const auto level_of = [&](const T* pixel, int64_t channel) -> int64_t {
      const int64_t value = pixel[channel];
      if (meaning_ == PHOTOMETRIC_MINISWHITE) return white - value;
      if (meaning_ == PHOTOMETRIC_SEPARATED) return ((white - value) * (white - pixel[3]) + white / 2) / white;
      if (!is_multiplied) return value;
      return pixel[channels] == 0 ? 0 : std::min(value * white / pixel[channels], white);
    };
    T* next = image.pixels.data<T>();
    for (size_t i = 0; i < values.size(); i += samples_) {
      for (int64_t channel = 0; channel < channels; ++channel) *next++ = level_of(&values[i], channel);
    }
  }

  // Asking for the file's own orientation keeps libtiff from turning the image.
  void convert_luma(Image& image, int orientation) const {
    const auto [height, width] = image.full;
    std::vector<std::uint32_t> pixels(height * width);
    file_.expect(TIFFReadRGBAImageOriented(file_.get(), width, height, pixels.data(), orientation, 1) != 0);
    auto* next = image.pixels.data<std::uint8_t>();
    for (const std::uint32_t pixel : pixels) {
      for (const std::uint32_t level : {TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)}) *next++ = level;
    }
  }

  TiffFile file_;
  int bits_;
  int samples_;  // of a pixel
  int meaning_;  // TIFF's photometric interpretation
};

}  // namespace

Decoded read_tiff(Bytes file, bool wants_pixels) { return TiffReader(file).read(wants_pixels); }

}  // namespace gradloom::data
