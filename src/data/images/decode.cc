#include <algorithm>

#include "data/byte_stream.h"
#include "data/images/codecs.h"

namespace gradloom::data {
namespace {

constexpr std::string_view kJpegStart = "\xff\xd8\xff";
constexpr std::string_view kJpegEnd = "\xff\xd9";
constexpr std::string_view kPngStart = "\x89PNG";
constexpr std::string_view kPngEnd = "IEND\xae\x42\x60\x82";
constexpr int64_t kMaxPixels = 1 << 28;
constexpr int64_t kMaxFileBytes = 1 << 30;

std::string read_part(const File& file, int64_t offset, int64_t bytes) {
  std::string part(bytes, '\0');
  file.read(offset, bytes, part.data());
  return part;
}

std::string read_image_file(const std::string& path) {
  const File file(path);
  check(file.size() > 0, "found an empty file, expected an image; {}", kReplaceFile);
  check(file.size() <= kMaxFileBytes, "found {} MiB, expected an image of at most {}", file.size() >> 20,
        kMaxFileBytes >> 20);
  std::string content = read_part(file, 0, file.size());
  check(content.starts_with(kJpegStart) || content.starts_with(kPngStart),
        "found content that starts with {:?}, expected a JPEG or PNG image; convert or remove it",
        content.substr(0, 12));
  return content;
}

Bytes bytes_of(const std::string& content) {
  return {reinterpret_cast<const std::uint8_t*>(content.data()), content.size()};
}

Tensor with_channels(const Tensor& pixels, int64_t channels) {
  if (pixels.shape()[2] == channels) return pixels;
  Tensor result(DType::kU8, {pixels.shape()[0], pixels.shape()[1], channels});
  const auto* from = pixels.data<std::uint8_t>();
  auto* to = result.data<std::uint8_t>();
  for (int64_t i = 0, count = result.size() / channels; i < count; ++i) {
    if (channels == 3) {
      std::fill_n(to + 3 * i, 3, from[i]);
    } else {  // ITU-R 601 luma, in units of 2^-16
      to[i] = (from[3 * i] * 19595 + from[3 * i + 1] * 38470 + from[3 * i + 2] * 7471 + (1 << 15)) >> 16;
    }
  }
  return result;
}

Image upright(const Image& image, int orientation) {
  if (orientation == 1) return image;
  Image turned = image;
  Shape shape = image.pixels.shape();
  Ints strides = dense_strides(shape);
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
  turned.pixels = Tensor(DType::kU8, shape);
  std::byte* next = turned.pixels.data();
  for (int64_t y = 0; y < shape[0]; ++y) {
    for (int64_t x = 0; x < shape[1]; ++x) next = std::copy_n(corner + y * strides[0] + x * strides[1], shape[2], next);
  }
  return turned;
}

}  // namespace

void check_image_size(int64_t height, int64_t width) {
  check(height * width <= kMaxPixels, "found {} by {} pixels, expected at most {} in all; make the image smaller",
        width, height, kMaxPixels);
}

int exif_orientation(Bytes tiff) {
  constexpr size_t kOrientationTag = 0x112;
  constexpr size_t kEntryBytes = 12;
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

Image decode_image(const std::string& path, int64_t channels, const Excess& excess) {
  const std::string content = read_image_file(path);
  const Bytes bytes = bytes_of(content);
  auto [image, orientation] = content.starts_with(kPngStart) ? decode_png(bytes) : decode_jpeg(bytes, excess);
  image.pixels = with_channels(image.pixels, channels);
  return upright(image, orientation);
}

Size image_size(const std::string& path) {
  const std::string content = read_image_file(path);
  const auto [image, orientation] = (content.starts_with(kPngStart) ? measure_png : measure_jpeg)(bytes_of(content));
  return is_transposed(orientation) ? Size{image.full[1], image.full[0]} : image.full;
}

Tensor decode_mask(const std::string& path) {
  const std::string content = read_image_file(path);
  check(content.starts_with(kPngStart), "found a JPEG, whose compression changes labels; save the mask as PNG");
  const auto [stored, orientation] = decode_png_labels(bytes_of(content));
  const Image image = upright(stored, orientation);
  Tensor labels(DType::kU16, {image.full[0], image.full[1]});
  std::copy_n(image.pixels.data(), labels.bytes(), labels.data());
  return labels;
}

bool looks_whole(const std::string& path) {
  const File file(path);
  const int64_t bytes = std::min(file.size(), std::ssize(kPngEnd));
  const std::string start = read_part(file, 0, bytes);
  const std::string end = read_part(file, file.size() - bytes, bytes);
  return (start.starts_with(kJpegStart) && end.ends_with(kJpegEnd)) || (start.starts_with(kPngStart) && end == kPngEnd);
}

}  // namespace gradloom::data
