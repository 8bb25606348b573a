#include <algorithm>
#include <cmath>

#include "data/images/formats.h"

namespace gradloom::data {
namespace {

constexpr int64_t kMaxFileBytes = 1 << 30;

class ImageFile {
 public:
  explicit ImageFile(const std::string& path) : file_(path), start_(start_of(file_)), codec_(codec_for(path, start_)) {
    check(file_.size() <= kMaxFileBytes, "found {} MiB, expected an image of at most {}", file_.size() >> 20,
          kMaxFileBytes >> 20);
  }

  Decoded decode(const Excess& excess) const {
    const auto content = std::make_unique_for_overwrite<std::uint8_t[]>(file_.size());
    file_.read(0, file_.size(), content.get());
    return codec_.decode(Bytes(content.get(), file_.size()), excess);
  }

  // Through a mapping, so that only the headers are read.
  Decoded measure() const {
    const std::shared_ptr<void> content = file_.map(0, file_.size());
    return codec_.measure(Bytes(static_cast<const std::uint8_t*>(content.get()), file_.size()));
  }

  int inspect() const {
    if (codec_.glance == nullptr) return measure().image.white;
    const std::string end = read_part(file_, std::max<int64_t>(file_.size() - 8, 0), 8);
    if (const std::optional<int> white = codec_.glance(start_, end)) return *white;
    return decode([](int64_t /*height*/, int64_t /*width*/) { return HUGE_VAL; }).image.white;
  }

 private:
  File file_;
  std::string start_;
  const Codec& codec_;
};

// With no palette, and with a white of at least 255.
Image in_colours(const Decoded& decoded) {
  Image image = decoded.image;
  const auto* stored = reinterpret_cast<const std::uint8_t*>(decoded.image.pixels.data());
  const int64_t count = image.pixels.size();
  if (!decoded.palette.empty()) {
    std::vector<Colour> palette = decoded.palette;
    palette.resize(256);
    image.white = 255;
    allocate_pixels(image, 3);
    auto* next = image.pixels.data<std::uint8_t>();
    for (int64_t i = 0; i < count; ++i) next = std::ranges::copy(palette[stored[i]], next).out;
  } else if (image.white < 255) {
    std::array<std::uint8_t, 256> levels = {};
    for (int level = 0; level <= image.white; ++level) levels[level] = std::lrint(1.0 * level / image.white * 255);
    std::transform(stored, stored + count, image.pixels.data<std::uint8_t>(), [&](int level) { return levels[level]; });
    image.white = 255;
  }
  return image;
}

template <class T>
Tensor with_channels(const Tensor& pixels, int64_t channels) {
  if (pixels.shape()[2] == channels) return pixels;
  Tensor result(pixels.dtype(), {pixels.shape()[0], pixels.shape()[1], channels});
  const T* from = pixels.data<T>();
  T* to = result.data<T>();
  for (int64_t i = 0, count = result.size() / channels; i < count; ++i) {
    if (channels == 3) {
      std::fill_n(to + 3 * i, 3, from[i]);
    } else {  // ITU-R 601 luma, in units of 2^-16
      to[i] = (from[3 * i] * 19595U + from[3 * i + 1] * 38470U + from[3 * i + 2] * 7471U + (1U << 15)) >> 16;
    }
  }
  return result;
}

Image upright(const Image& image, int orientation) {
  if (orientation == 1) return image;
  Image turned = image;
  Shape shape = image.pixels.shape();
  const int64_t bytes = shape[2] * size_of(image.pixels.dtype());  // of a pixel
  Size strides = {shape[1] * bytes, bytes};
  const std::byte* corner = image.pixels.data();
  const Ints reversed_by[] = {{3, 4, 6, 7}, {2, 3, 7, 8}};  // for the stored rows, and columns
  for (const int axis : {0, 1}) {
    if (!contains(reversed_by[axis], orientation)) continue;
    corner += (shape[axis] - 1) * strides[axis];
    strides[axis] = -strides[axis];
    turned.overhang[axis] = static_cast<double>(shape[axis]) - image.extent(axis);
  }
  if (is_transposed(orientation)) {
    std::swap(shape[0], shape[1]);
    std::swap(strides[0], strides[1]);
    std::swap(turned.full[0], turned.full[1]);
    std::swap(turned.overhang[0], turned.overhang[1]);
  }
  turned.pixels = Tensor(image.pixels.dtype(), shape);
  std::byte* next = turned.pixels.data();
  for (int64_t y = 0; y < shape[0]; ++y) {
    for (int64_t x = 0; x < shape[1]; ++x) next = std::copy_n(corner + y * strides[0] + x * strides[1], bytes, next);
  }
  return turned;
}

}  // namespace

Image decode_image(const std::string& path, int64_t channels, const Excess& excess) {
  const Decoded decoded = ImageFile(path).decode(excess);
  Image image = in_colours(decoded);
  image.pixels =
      (image.white > 255 ? with_channels<std::uint16_t> : with_channels<std::uint8_t>)(image.pixels, channels);
  return upright(image, decoded.orientation);
}

Size image_size(const std::string& path) {
  const Decoded header = ImageFile(path).measure();
  const auto [height, width] = header.image.full;
  return is_transposed(header.orientation) ? Size{width, height} : Size{height, width};
}

Mask decode_mask(const std::string& path) {
  const Decoded decoded = ImageFile(path).decode([](int64_t /*height*/, int64_t /*width*/) { return 1.0; });
  check(!decoded.is_lossy, "found JPEG or other lossy compression, which changes labels; save the mask as PNG");
  const Tensor pixels = converted(upright(decoded.image, decoded.orientation).pixels, DType::kU16);
  const int64_t width = pixels.shape()[1];
  const int64_t channels = pixels.shape()[2];
  Tensor labels(DType::kU16, {pixels.shape()[0], width});
  const auto* pixel = pixels.data<std::uint16_t>();
  auto* label = labels.data<std::uint16_t>();
  for (int64_t i = 0, count = labels.size(); i < count; ++i, pixel += channels) {
    if (!std::equal(pixel + 1, pixel + channels, pixel)) {
      fail("found a colour in row {}, column {}, expected labels; save the mask as grey values, or with a palette",
           i / width, i % width);
    }
    label[i] = *pixel;
  }
  return {labels, decoded.palette, decoded.had_alpha};
}

int inspect_image(const std::string& path) { return std::max(ImageFile(path).inspect(), 255); }

}  // namespace gradloom::data
