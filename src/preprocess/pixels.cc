#include "preprocess/pixels.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/random.h"
#include "preprocess/batches.h"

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

double excess_of(const ImageRecipe& recipe, Size size, const Draw& draw) {
  const auto [rows, columns] = resized_size(recipe, size[0], size[1]);
  const auto ratio = [](int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); };
  return std::min(ratio(size[0], rows), ratio(size[1], columns)) / zoom_of(draw);
}

std::vector<float> prepare_pixels(const Image& image, int white, const ImageRecipe& recipe, DType dtype,
                                  const Draw& draw) {
  const View view = choose_view(recipe, image.full, draw);
  const Tensor pixels = resize_and_crop(image, view.rows, view.columns, kernel_named(recipe.resample));
  return normalize(pixels, white, recipe, view.flips, dtype);
}

}  // namespace gradloom::data
