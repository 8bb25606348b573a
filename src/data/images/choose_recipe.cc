#include "data/images/choose_recipe.h"

#include <algorithm>
#include <cmath>

#include "base/lists.h"
#include "preprocess/resize.h"

namespace gradloom::data {
namespace {

constexpr int64_t kMaxLength = 1 << 14;

bool is_channels(int64_t length) { return length == 1 || length == 3; }

// The height, the width and the channels that a sample's shape fixes. A flat sample may be any image of its size.
Shape fixed_by(const Shape& shape, bool channels_last) {
  if (shape.size() == 2) return {shape[0], shape[1], 1};
  if (shape.size() != 3) return {kDynamic, kDynamic, kDynamic};
  return channels_last ? shape : Shape{shape[1], shape[2], shape[0]};
}

void apply(const ImageOptions& options, ImageRecipe& recipe) {
  require(options.size.size() <= 2, "--image-size takes one length, or a height and a width");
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
  recipe.resample = options.resample.value_or(recipe.resample);
  recipe.bgr = options.bgr.value_or(recipe.bgr);
  recipe.bits = options.bits.value_or(recipe.bits);
}

// The size, the resizing and the stretching are described together, so an option for either of the last two replaces
// both. `recipe` has the size that the options or the input fix, if they do.
void follow_shape(const RecipeRequest& request, ImageRecipe& recipe) {
  const Description& described = request.described;
  const Shape& size = described.options.size;
  const bool is_resized =
      recipe.height > 0 && !size.empty() && (recipe.height != size.front() || recipe.width != size.back());
  if (!size.empty()) {
    if (recipe.height <= 0) recipe.height = size.front();
    if (recipe.width <= 0) recipe.width = size.back();
  }
  if (request.options.resize || request.options.stretch) return;
  std::string doubt = described.doubt_of_shape;
  recipe.stretch = described.options.stretch.value_or(false);
  recipe.resize = described.options.resize.value_or(0);
  if (is_resized && recipe.resize > 0) {  // the crop keeps its share of the image
    recipe.resize = recipe.resize * std::min({recipe.height, recipe.width, kMaxLength}) / std::ranges::min(size);
    if (request.options.size.empty()) {
      doubt = strf("The model takes {}x{} pixels, but {} describes a crop of {}x{}", recipe.height, recipe.width,
                   described.source, size.front(), size.back());
    }
  }
  if (doubt.empty()) return;
  Strings answers = {"--stretch", "--no-stretch"};
  if (recipe.resize > 0) answers.push_back(strf("--resize {}", recipe.resize));
  request.ask({strf("Are the images stretched to the model's size, or resized and cropped? {}.", doubt), {}, answers});
}

// Likewise, --pixel-max replaces all that is described of the values, and so do --mean and --std together.
void follow_scale(const RecipeRequest& request, ImageRecipe& recipe) {
  const ImageOptions& options = request.options;
  const Description& described = request.described;
  if (!is_float(request.declared.dtype) || options.white || (!options.mean.empty() && !options.deviation.empty()))
    return;
  std::string doubt = described.doubt_of_scale;
  const auto for_channels = [&](std::vector<double> values) {
    if (std::ssize(values) == recipe.channels || values.size() <= 1) return values;
    if (std::ranges::min(values) != std::ranges::max(values)) {
      doubt =
          strf("The model takes {} channels, but {} describes {}", recipe.channels, described.source, values.size());
    }
    return std::vector{values[0]};
  };
  apply({.white = described.options.white,
         .mean = options.mean.empty() ? for_channels(described.options.mean) : options.mean,
         .deviation = options.deviation.empty() ? for_channels(described.options.deviation) : options.deviation},
        recipe);
  if (doubt.empty() && request.is_pretrained && !described.options.white) {
    doubt =
        "Neither the model's metadata nor a preprocessor_config.json beside it says what its layers were trained on";
  }
  if (doubt.empty() || !options.mean.empty() || !options.deviation.empty()) return;
  request.ask({strf("How are the pixels normalised? {}.", doubt),
               {},
               {"--normalize imagenet", "--normalize none", "--mean 0.5 --std 0.5"}});
}

// Refuses what the input would make pointless.
void check_options(const ImageOptions& options, const ImageRecipe& recipe, DType dtype) {
  require(!options.bgr.value_or(false) || recipe.channels == 3, "the images are grey; leave out --bgr");
  const int64_t bits = options.bits.value_or(8);
  require(bits >= 8 && bits <= 16, "--image-bits is {}, expected from 8 to 16", bits);
  if (is_float(dtype)) return;
  require(options.white.value_or(255) == 255, "the input takes {} pixels, which are not scaled; leave out --pixel-max",
          dtype);
  require(is_plain(recipe.mean, recipe.deviation),
          "the input takes {} pixels, which cannot be normalised; leave out --normalize, --mean and --std", dtype);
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
  check(dtype != DType::kBool && dtype != DType::kI8, "it takes {}, which cannot hold a pixel", dtype);
  check(recipe.bits >= 0 && recipe.bits <= (dtype == DType::kI16 ? 15 : 16),
        "it takes {}, which cannot hold {} bits; lower --image-bits", dtype, recipe.bits);
  kernel_named(recipe.resample);
}

}  // namespace

bool is_plain(const std::vector<double>& mean, const std::vector<double>& deviation) {
  return std::ranges::count(mean, 0) == std::ssize(mean) && std::ranges::count(deviation, 1) == std::ssize(deviation);
}

ImageRecipe choose_image_recipe(const RecipeRequest& request) {
  const Type& declared = request.declared;
  const Shape& shape = declared.shape;
  const ImageOptions& options = request.options;
  const ImageOptions& described = request.described.options;
  ImageRecipe recipe = {.channels = 3, .rounds_crop_down = request.described.rounds_crop_down};
  recipe.channels_last = shape.size() == 3 && !is_channels(shape[0]) && is_channels(shape[2]);
  apply({.channels = described.channels, .resample = described.resample, .bgr = described.bgr}, recipe);
  recipe = request.remembered.value_or(recipe);
  recipe.channels_last = options.channels_last.value_or(recipe.channels_last);
  apply(options, recipe);
  if (shape.size() == 1 && !options.channels && recipe.height <= kMaxLength && recipe.width <= kMaxLength &&
      shape[0] == recipe.height * recipe.width) {
    recipe.channels = 1;
  }
  const auto fix = [&](int64_t& length, int64_t fixed, bool was_given) {
    if (fixed == kDynamic) return;
    check(!was_given || length == fixed, "it takes samples of {}; leave out --image-size and --image-channels",
          gradloom::to_string(shape));
    length = fixed;
  };
  const Shape fixed = fixed_by(shape, recipe.channels_last);
  fix(recipe.height, fixed[0], !options.size.empty());
  fix(recipe.width, fixed[1], !options.size.empty());
  fix(recipe.channels, fixed[2], options.channels.has_value());
  if (!request.remembered) {
    follow_shape(request, recipe);
    follow_scale(request, recipe);
  }
  check_options(options, recipe, declared.dtype);
  check_recipe(recipe, declared.dtype);
  return recipe;
}

Shape sample_shape(const ImageRecipe& recipe) {
  if (recipe.channels_last) return {recipe.height, recipe.width, recipe.channels};
  return {recipe.channels, recipe.height, recipe.width};
}

std::string describe(const ImageRecipe& recipe, DType dtype) {
  std::string text =
      strf("{}{}{} and cropped to {}x{} {}", recipe.stretch ? "stretched" : "resized",
           recipe.resize > 0 ? strf(" to {}", recipe.resize) : "",
           recipe.resample == ImageRecipe().resample ? "" : strf(" ({})", recipe.resample), recipe.height, recipe.width,
           recipe.channels == 1 ? "grey"
           : recipe.bgr         ? "BGR"
                                : "RGB");
  if (is_float(dtype)) {
    text += strf(", from 0 to {}, with --mean {} and --std {}", recipe.white, join(recipe.mean, ","),
                 join(recipe.deviation, ","));
  }
  return text;
}

}  // namespace gradloom::data
