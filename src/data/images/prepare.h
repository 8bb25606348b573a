// From an image file to a sample.
#pragma once

#include "data/images/resize.h"
#include "data/recipe.h"
#include "gradloom/dataset.h"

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

// One sample's elements, for an input of `dtype`.
std::vector<float> prepare_image(const std::string& path, const ImageRecipe& recipe, DType dtype, const Draw& draw);

}  // namespace gradloom::data
