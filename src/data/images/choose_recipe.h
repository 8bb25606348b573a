// How images are prepared for an input: from the options, what the model remembers, and what its publisher describes.
#pragma once

#include "base/question.h"
#include "data/images/description.h"
#include "preprocess/recipe.h"

namespace gradloom::data {

struct RecipeRequest {
  Type declared;  // by the input, for a sample, with kDynamic where it is open
  ImageOptions options;
  std::optional<ImageRecipe> remembered;
  Description described;  // counts only where nothing is remembered
  bool is_pretrained;     // so that pixels from 0 to 1 would be a guess
  Ask ask;
};

ImageRecipe choose_image_recipe(const RecipeRequest& request);
// Whether normalising with these changes nothing.
bool is_plain(const std::vector<double>& mean, const std::vector<double>& deviation);
Shape sample_shape(const ImageRecipe& recipe);
// In words, for the user.
std::string describe(const ImageRecipe& recipe, DType dtype);

}  // namespace gradloom::data
