#include <gif_lib.h>

#include <algorithm>
#include <memory>

#include "formats.h"

namespace gradloom::data {
namespace {

// Reads the first frame alone, where giflib's simpler interface would decode them all.
class GifReader {
 public:
  explicit GifReader(Bytes file) : rest_(file) {
    int error = 0;
    gif_.reset(DGifOpen(this, take, &error));
    if (!gif_) fail_with(error);
  }
  GifReader(const GifReader&) = delete;
  GifReader& operator=(const GifReader&) = delete;
  ~GifReader() = default;

  Decoded read(bool wants_pixels) {
    const int transparent = skip_to_frame();
    const GifImageDesc& frame = gif_->Image;
    if (frame.Height < 1 || frame.Width < 1) fail_as_damaged("GIF", "its first frame is empty");
    Decoded decoded = {blank_image(std::max(gif_->SHeight, frame.Top + frame.Height),
                                   std::max(gif_->SWidth, frame.Left + frame.Width))};
    if (!wants_pixels) return decoded;
    if (const ColorMapObject* map = frame.ColorMap != nullptr ? frame.ColorMap : gif_->SColorMap) {
      for (const GifColorType& entry : std::span(map->Colors, map->ColorCount)) {
        decoded.palette.push_back({entry.Red, entry.Green, entry.Blue});
      }
    }
    allocate_pixels(decoded.image, 1);
    auto* canvas = decoded.image.pixels.data<std::uint8_t>();
    std::fill_n(canvas, decoded.image.pixels.size(), std::max(transparent, 0));
    using Passes = std::vector<std::pair<int, int>>;  // of each, the first row and the step
    for (const auto& [first, step] : frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
      for (int y = first; y < frame.Height; y += step) {
        expect(DGifGetLine(gif_.get(), canvas + (frame.Top + y) * decoded.image.full[1] + frame.Left, frame.Width));
      }
    }
    return decoded;
  }

 private:
  // Returns the frame's transparent index, or -1.
  int skip_to_frame() {
    GraphicsControlBlock control = {.TransparentColor = NO_TRANSPARENT_COLOR};
    GifRecordType record = UNDEFINED_RECORD_TYPE;
    for (expect(DGifGetRecordType(gif_.get(), &record)); record == EXTENSION_RECORD_TYPE;
         expect(DGifGetRecordType(gif_.get(), &record))) {
      int code = 0;
      GifByteType* block = nullptr;
      expect(DGifGetExtension(gif_.get(), &code, &block));
      if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr) DGifExtensionToGCB(block[0], block + 1, &control);
      while (block != nullptr) expect(DGifGetExtensionNext(gif_.get(), &block));
    }
    if (record != IMAGE_DESC_RECORD_TYPE) fail_as_damaged("GIF", "it has no frame");
    expect(DGifGetImageDesc(gif_.get()));
    return control.TransparentColor;
  }

  void expect(int status) const {
    if (status != GIF_OK) fail_with(gif_->Error);
  }

  [[noreturn]] static void fail_with(int error) {
    const char* cause = GifErrorString(error);
    fail_as_damaged("GIF", cause != nullptr ? cause : "it ends early");
  }

  static int take(GifFileType* gif, GifByteType* destination, int wanted) {
    Bytes& rest = static_cast<GifReader*>(gif->UserData)->rest_;
    const size_t bytes = std::min<size_t>(wanted, rest.size());
    std::copy_n(rest.data(), bytes, destination);
    rest = rest.subspan(bytes);
    return static_cast<int>(bytes);
  }

  struct Close {
    void operator()(GifFileType* gif) const { DGifCloseFile(gif, nullptr); }
  };

  Bytes rest_;
  std::unique_ptr<GifFileType, Close> gif_;
};

}  // namespace

// A file without the usual end may be cut short, which only its pixels show.
Decoded read_gif(Bytes file, bool wants_pixels) {
  return GifReader(file).read(wants_pixels || !text_of(file).ends_with(std::string_view("\0;", 2)));
}

}  // namespace gradloom::data
