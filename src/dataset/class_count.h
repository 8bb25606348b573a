#pragma once

#include "gradloom/dataset.h"
#include "gradloom/learning.h"

namespace gradloom {

// How many classes the data has for this loss: those that it names, or else as its target shows. 0 if it does not tell.
std::int64_t count_classes(const Dataset& data, const Loss& loss);

}  // namespace gradloom
