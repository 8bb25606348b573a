#include "data/images/prepare.h"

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

// An integer type gets the pixels as they are.
std::vector<float> normalize(const Tensor& pixels, const ImageRecipe& recipe, bool flips, DType dtype) {
  const int64_t channels = recipe.channels;
  const int64_t width = recipe.width;
  std::vector<float> values(pixels.size());
  for (int64_t channel = 0; channel < channels; ++channel) {
    const auto mean = static_cast<float>(recipe.mean[channel % recipe.mean.size()]);
    const auto deviation = static_cast<float>(recipe.deviation[channel % recipe.deviation.size()]);
    std::array<float, 256> levels;
    for (int level = 0; level < 256; ++level) {
      levels[level] = is_float(dtype) ? (static_cast<float>(level * recipe.white / 255) - mean) / deviation
                                      : static_cast<float>(level);
    }
    const int64_t step = recipe.channels_last ? channels : 1;
    float* next = values.data() + channel * (recipe.channels_last ? 1 : recipe.height * width);
    for (int64_t y = 0, i = 0; y < recipe.height; ++y) {
      const std::uint8_t* row = pixels.data<std::uint8_t>() + y * width * channels + channel;
      for (int64_t x = 0; x < width; ++x, i += step) next[i] = levels[row[(flips ? width - 1 - x : x) * channels]];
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
    // torchvision's CenterCrop rounds a half to even.
    const int64_t offset = draw.augmentation.crop_scale
                               ? static_cast<int64_t>(random_bits(draw.key, choice) % (slack + 1))
                               : std::llrint(static_cast<double>(slack) / 2);
    return Cut{zoomed, offset, length};
  };
  const auto [rows, columns] = resized_size(recipe, size[0], size[1]);
  return {cut(rows, recipe.height, kTop), cut(columns, recipe.width, kLeft),
          draw.augmentation.flip && random_uniform(draw.key, kFlip) < 0.5};
}

std::vector<float> prepare_image(const std::string& path, const ImageRecipe& recipe, DType dtype, const Draw& draw) {
  const auto excess = [&](int64_t height, int64_t width) {
    const auto [rows, columns] = resized_size(recipe, height, width);
    const auto ratio = [](int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); };
    return std::min(ratio(height, rows), ratio(width, columns)) / zoom_of(draw);
  };
  const Image image = with_context(path, [&] { return decode_image(path, recipe.channels, excess); });
  const View view = choose_view(recipe, image.full, draw);
  return normalize(resize_and_crop(image, view.rows, view.columns), recipe, view.flips, dtype);
}

}  // namespace gradloom::data
