// From an image's pixels to a sample.
#pragma once

#include "gradloom/dataset.h"
#include "preprocess/recipe.h"
#include "preprocess/resize.h"

namespace gradloom::data {

// One sample's augmentation in one epoch, which is the same for all that lies over its image.
struct Draw {
  Augmentation augmentation;
  std::uint64_t key = 0;

  static Draw of(const Augmentation& augmentation, int64_t epoch, int64_t sample);
};

// What a sample shows of an image.
struct View {
  Cut rows;
  Cut columns;
  bool flips = false;
};
View choose_view(const ImageRecipe& recipe, Size size, const Draw& draw);

// By what factor an image of this size is larger than the sample needs.
double excess_of(const ImageRecipe& recipe, Size size, const Draw& draw);

constexpr int white_of(int64_t bits) { return (1 << bits) - 1; }

// One sample's elements, for an input of `dtype`.
std::vector<float> prepare_pixels(const Image& image, int white, const ImageRecipe& recipe, DType dtype,
                                  const Draw& draw);

}  // namespace gradloom::data
