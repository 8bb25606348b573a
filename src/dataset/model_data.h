// What a model says about the data that it takes.
#pragma once

#include "data/recipe.h"
#include "onnx/format/model.h"

namespace gradloom {

// What it remembers, with the classes that a scikit-learn classifier names if it remembers none.
data::Recipe recipe_of(const onnx::Model& model);

// Whether it deals with NaN in some input, where NaN then stands for a missing value.
bool handles_missing(const onnx::Model& model);

}  // namespace gradloom
