#include "data/images/prepare.h"

#include <algorithm>

namespace gradloom::data {
namespace {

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

}  // namespace

std::vector<float> prepare_image(const std::string& path, const ImageRecipe& recipe, DType dtype, const Draw& draw) {
  // For the nearest pixel, decoding a smaller image would blend some.
  const bool may_reduce = kernel_named(recipe.resample).radius > 0;
  const auto excess = [&](int64_t height, int64_t width) {
    return may_reduce ? excess_of(recipe, {height, width}, draw) : 1.0;
  };
  const Image image = with_context(path, [&] { return decode_image(path, recipe.channels, excess); });
  const int white = image.white > 255 ? with_context(path, [&] { return deep_white(image, recipe, dtype); }) : 255;
  return prepare_pixels(image, white, recipe, dtype, draw);
}

}  // namespace gradloom::data
