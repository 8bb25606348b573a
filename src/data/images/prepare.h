// From an image file to a sample.
#pragma once

#include "data/recipe.h"
#include "gradloom/dataset.h"

namespace gradloom::data {

// What the options set, over what the model remembers, checked against the shape that its input declares for a sample,
// which has -1 where it is open.
ImageRecipe choose_image_recipe(const Type& declared, const std::optional<ImageRecipe>& remembered,
                                const ImageOptions& options);
Shape sample_shape(const ImageRecipe& recipe);
// In words, for the user.
std::string describe(const ImageRecipe& recipe, DType dtype);

// One sample's elements, for an input of `dtype`. `key` draws the augmentation.
std::vector<float> prepare_image(const std::string& path, const ImageRecipe& recipe, DType dtype,
                                 const Augmentation& augmentation, std::uint64_t key);

}  // namespace gradloom::data
