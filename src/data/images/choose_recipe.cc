#include <algorithm>
#include <cmath>

#include "base/lists.h"
#include "data/images/prepare.h"

namespace gradloom::data {
namespace {

constexpr int64_t kOpen = -1;
constexpr int64_t kMaxLength = 1 << 14;

bool is_channels(int64_t length) { return length == 1 || length == 3; }

// The height, the width and the channels that a sample's shape fixes. A flat sample may be any image of its size.
Shape fixed_by(const Shape& shape, bool channels_last) {
  if (shape.size() == 2) return {shape[0], shape[1], 1};
  if (shape.size() != 3) return {kOpen, kOpen, kOpen};
  return channels_last ? shape : Shape{shape[1], shape[2], shape[0]};
}

void apply(const ImageOptions& options, ImageRecipe& recipe) {
  if (options.size.size() > 2) throw UsageError("--image-size takes one length, or a height and a width");
  if (!options.size.empty()) {
    recipe.height = options.size.front();
    recipe.width = options.size.back();
  }
  recipe.channels = options.channels.value_or(recipe.channels);
  recipe.resize = options.resize.value_or(recipe.resize);
  recipe.stretch = options.stretch.value_or(recipe.stretch);
  recipe.white = options.white.value_or(recipe.white);
  if (!options.mean.empty()) recipe.mean = options.mean;
  if (!options.deviation.empty()) recipe.deviation = options.deviation;
}

void check_recipe(const ImageRecipe& recipe, DType dtype) {
  check(recipe.height > 0 && recipe.width > 0, "it does not fix the images' size; give --image-size, such as 224");
  check(std::max({recipe.height, recipe.width, recipe.resize}) <= kMaxLength,
        "the images would be more than {} pixels long; lower --image-size or --resize", kMaxLength);
  check(is_channels(recipe.channels), "it takes {} channels, expected 1 or 3; check --image-layout", recipe.channels);
  check(recipe.resize == 0 || recipe.resize >= std::min(recipe.height, recipe.width),
        "resizing to {} leaves too little for a crop of {}x{}; raise --resize", recipe.resize, recipe.height,
        recipe.width);
  for (const auto& [option, values] : {std::pair("--mean", recipe.mean), std::pair("--std", recipe.deviation)}) {
    check(values.size() == 1 || std::ssize(values) == recipe.channels,
          "{} has {} values, expected one, or one for each of the {} channels", option, values.size(), recipe.channels);
  }
  const auto is_finite = [](double value) { return std::isfinite(value); };
  check(std::ranges::all_of(chain(recipe.mean, recipe.deviation, std::vector{recipe.white}), is_finite) &&
            std::ranges::min(recipe.deviation) > 0 && recipe.white > 0,
        "--mean must be finite, and --std and --pixel-max positive");
  if (is_float(dtype)) return;
  check(dtype != DType::kBool && dtype != DType::kI8, "it takes {}, which cannot hold a pixel", dtype);
  const ImageRecipe plain;
  check(recipe.mean == plain.mean && recipe.deviation == plain.deviation,
        "it takes {} pixels, which cannot be normalised; leave out --mean and --std", dtype);
}

}  // namespace

ImageRecipe choose_image_recipe(const Type& declared, const std::optional<ImageRecipe>& remembered,
                                const ImageOptions& options) {
  const Shape& shape = declared.shape;
  ImageRecipe recipe = {.channels = 3};
  recipe.channels_last = shape.size() == 3 && !is_channels(shape[0]) && is_channels(shape[2]);
  recipe = remembered.value_or(recipe);
  recipe.channels_last = options.channels_last.value_or(recipe.channels_last);
  apply(options, recipe);
  if (shape.size() == 1 && !options.channels && recipe.height <= kMaxLength && recipe.width <= kMaxLength &&
      shape[0] == recipe.height * recipe.width) {
    recipe.channels = 1;
  }
  const auto fix = [&](int64_t& length, int64_t fixed, bool was_given) {
    if (fixed == kOpen) return;
    check(!was_given || length == fixed, "it takes samples of {}; leave out --image-size and --image-channels",
          to_string(shape));
    length = fixed;
  };
  const Shape fixed = fixed_by(shape, recipe.channels_last);
  fix(recipe.height, fixed[0], !options.size.empty());
  fix(recipe.width, fixed[1], !options.size.empty());
  fix(recipe.channels, fixed[2], options.channels.has_value());
  check_recipe(recipe, declared.dtype);
  return recipe;
}

Shape sample_shape(const ImageRecipe& recipe) {
  if (recipe.channels_last) return {recipe.height, recipe.width, recipe.channels};
  return {recipe.channels, recipe.height, recipe.width};
}

std::string describe(const ImageRecipe& recipe, DType dtype) {
  std::string text = strf("{}{} and cropped to {}x{} {}, from 0 to {}", recipe.stretch ? "stretched" : "resized",
                          recipe.resize > 0 ? strf(" to {}", recipe.resize) : "", recipe.height, recipe.width,
                          recipe.channels == 1 ? "grey" : "RGB", is_float(dtype) ? recipe.white : 255);
  if (is_float(dtype))
    text += strf(", with --mean {} and --std {}", join(recipe.mean, ","), join(recipe.deviation, ","));
  return text;
}

}  // namespace gradloom::data
