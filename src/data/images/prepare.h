// From an image file to a sample.
#pragma once

#include "data/images/decode.h"
#include "preprocess/pixels.h"

namespace gradloom::data {

// One sample's elements, for an input of `dtype`.
std::vector<float> prepare_image(const std::string& path, const ImageRecipe& recipe, DType dtype, const Draw& draw);

}  // namespace gradloom::data
