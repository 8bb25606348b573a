#include "data/images/prepare.h"

#include <array>
#include <cmath>

#include "base/random.h"
#include "data/images/decode.h"
#include "data/images/resize.h"

namespace gradloom::data {
namespace {

enum Draw : std::uint8_t { kArea, kTop, kLeft, kFlip };

// The height and the width that an image is resized to, rounded as torchvision's Resize rounds them.
std::array<int64_t, 2> resized_size(const ImageRecipe& recipe, int64_t height, int64_t width) {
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

std::vector<float> prepare_image(const std::string& path, const ImageRecipe& recipe, DType dtype,
                                 const Augmentation& augmentation, std::uint64_t key) {
  const double zoom = 1 / std::sqrt(std::lerp(augmentation.crop_scale.value_or(1), 1, random_uniform(key, kArea)));
  const auto excess = [&](int64_t height, int64_t width) {
    const auto [rows, columns] = resized_size(recipe, height, width);
    const auto ratio = [](int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); };
    return std::min(ratio(height, rows), ratio(width, columns)) / zoom;
  };
  const Image image = with_context(path, [&] { return decode_image(path, recipe.channels, excess); });

  const auto cut = [&](int64_t resized, int64_t length, Draw draw) {
    const auto zoomed = static_cast<int64_t>(static_cast<double>(resized) * zoom);
    const int64_t slack = zoomed - length;
    // torchvision's CenterCrop rounds a half to even.
    const int64_t offset = augmentation.crop_scale ? static_cast<int64_t>(random_bits(key, draw) % (slack + 1))
                                                   : std::llrint(static_cast<double>(slack) / 2);
    return Cut{zoomed, offset, length};
  };
  const auto [rows, columns] = resized_size(recipe, image.full[0], image.full[1]);
  return normalize(resize_and_crop(image, cut(rows, recipe.height, kTop), cut(columns, recipe.width, kLeft)), recipe,
                   augmentation.flip && random_uniform(key, kFlip) < 0.5, dtype);
}

}  // namespace gradloom::data
