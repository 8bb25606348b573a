#include "data/images/prepare.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/random.h"
#include "data/samples.h"

namespace gradloom::data {
namespace {

// "augment" in ASCII.
constexpr std::uint64_t kAugmentStream = 0x6175676d656e74;

enum Choice : std::uint8_t { kArea, kTop, kLeft, kFlip };

double zoom_of(const Draw& draw) {
  return 1 / std::sqrt(std::lerp(draw.augmentation.crop_scale.value_or(1), 1, random_uniform(draw.key, kArea)));
}

// The height and the width that an image is resized to, rounded as torchvision's Resize rounds them.
Size resized_size(const ImageRecipe& recipe, int64_t height, int64_t width) {
  const int64_t least_height = std::max(recipe.resize, recipe.height);
  const int64_t least_width = std::max(recipe.resize, recipe.width);
  if (recipe.stretch) return {least_height, least_width};
  if (least_height * width >= least_width * height) return {least_height, least_height * width / height};
  return {least_width * height / width, least_width};
}

int white_of(int64_t bits) { return (1 << bits) - 1; }

// Of an image with more than 8 bits. Fails if it holds a value that the recipe or the input has no room for.
int deep_white(const Image& image, const ImageRecipe& recipe, DType dtype) {
  const int white = recipe.bits > 0 ? white_of(recipe.bits) : image.white;
  if (white >= image.white && dtype != DType::kI16) return white;
  const int greatest = std::ranges::max(std::span(image.pixels.data<std::uint16_t>(), image.pixels.size()));
  check(greatest <= white, "found the value {}, expected at most {} with --image-bits {}; raise that", greatest, white,
        recipe.bits);
  check(dtype != DType::kI16 || greatest <= INT16_MAX, "found the value {}, which an i16 input cannot hold", greatest);
  return white;
}

// What a level of one channel becomes, in an image with this white.
auto scale_of(const ImageRecipe& recipe, int64_t channel, int white, DType dtype) {
  const auto mean = static_cast<float>(recipe.mean[channel % recipe.mean.size()]);
  const auto deviation = static_cast<float>(recipe.deviation[channel % recipe.deviation.size()]);
  const double integer_white = size_of(dtype) == 1 ? 255 : recipe.bits > 0 ? white_of(recipe.bits) : white;
  return [=, top = is_float(dtype) ? recipe.white : integer_white](int level) {
    const auto value = static_cast<float>(std::min(level, white) * top / white);  // a sharp filter overshoots
    return is_float(dtype) ? (value - mean) / deviation : std::rint(value);
  };
}

template <class T, class Scale>
void fill_channel(const Tensor& pixels, int64_t channel, const ImageRecipe& recipe, bool flips, const Scale& scale,
                  float* values) {
  const int64_t channels = recipe.channels;
  const int64_t width = recipe.width;
  const int64_t step = recipe.channels_last ? channels : 1;
  values += (recipe.bgr ? channels - 1 - channel : channel) * (recipe.channels_last ? 1 : recipe.height * width);
  for (int64_t y = 0, i = 0; y < recipe.height; ++y) {
    const T* row = pixels.data<T>() + y * width * channels + channel;
    for (int64_t x = 0; x < width; ++x, i += step) values[i] = scale(row[(flips ? width - 1 - x : x) * channels]);
  }
}

std::vector<float> normalize(const Tensor& pixels, int white, const ImageRecipe& recipe, bool flips, DType dtype) {
  std::vector<float> values(pixels.size());
  for (int64_t channel = 0; channel < recipe.channels; ++channel) {
    const auto scale = scale_of(recipe, channel, white, dtype);
    if (pixels.dtype() == DType::kU16) {
      fill_channel<std::uint16_t>(pixels, channel, recipe, flips, scale, values.data());
    } else {
      std::array<float, 256> levels;
      for (int level = 0; level < 256; ++level) levels[level] = scale(level);
      fill_channel<std::uint8_t>(
          pixels, channel, recipe, flips, [&](int level) { return levels[level]; }, values.data());
    }
  }
  return values;
}

}  // namespace

Draw Draw::of(const Augmentation& augmentation, int64_t epoch, int64_t sample) {
  const std::uint64_t key = random_bits(random_bits(augmentation.seed, kAugmentStream), epoch);
  return {epoch == kPlain ? Augmentation() : augmentation, random_bits(key, sample)};
}

View choose_view(const ImageRecipe& recipe, Size size, const Draw& draw) {
  const auto cut = [&](int64_t resized, int64_t length, Choice choice) {
    const auto zoomed = static_cast<int64_t>(static_cast<double>(resized) * zoom_of(draw));
    const int64_t slack = zoomed - length;
    const int64_t centred = recipe.rounds_crop_down ? slack / 2 : std::llrint(static_cast<double>(slack) / 2);
    const int64_t offset =
        draw.augmentation.crop_scale ? static_cast<int64_t>(random_bits(draw.key, choice) % (slack + 1)) : centred;
    return Cut{zoomed, offset, length};
  };
  const auto [rows, columns] = resized_size(recipe, size[0], size[1]);
  return {cut(rows, recipe.height, kTop), cut(columns, recipe.width, kLeft),
          draw.augmentation.flip && random_uniform(draw.key, kFlip) < 0.5};
}

std::vector<float> prepare_image(const std::string& path, const ImageRecipe& recipe, DType dtype, const Draw& draw) {
  const ResampleKernel& kernel = kernel_named(recipe.resample);
  const auto excess = [&](int64_t height, int64_t width) {
    if (kernel.radius == 0) return 1.0;  // decoding a smaller image would blend its pixels
    const auto [rows, columns] = resized_size(recipe, height, width);
    const auto ratio = [](int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); };
    return std::min(ratio(height, rows), ratio(width, columns)) / zoom_of(draw);
  };
  const Image image = with_context(path, [&] { return decode_image(path, recipe.channels, excess); });
  const int white = image.white > 255 ? with_context(path, [&] { return deep_white(image, recipe, dtype); }) : 255;
  const View view = choose_view(recipe, image.full, draw);
  return normalize(resize_and_crop(image, view.rows, view.columns, kernel), white, recipe, view.flips, dtype);
}

}  // namespace gradloom::data
