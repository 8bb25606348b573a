// Checks of all the values in an array, which are made before any work.
#pragma once

#include "data/samples.h"
#include "gradloom/learning.h"

namespace gradloom {

// Fails, naming the sample, unless each element is one that `dtype` can hold.
void check_convertible(const std::string& name, const data::Samples& array, DType dtype);
// Fails, naming the sample, unless each element is a whole number from 0 to classes - 1, or `ignore_index`.
void check_labels(const std::string& name, const data::Samples& labels, int64_t classes, int64_t ignore_index);
// Fails, naming the sample, unless each element is from 0 to 1.
void check_probabilities(const std::string& name, const data::Samples& targets, const Loss& loss);
// Fails, naming the sample, on a NaN, unless it `is_allowed`. Then, and for an infinity, it returns those words.
std::string check_finite(const std::string& name, const data::Samples& array, bool is_allowed);
// Whether every element is this one.
bool holds_only(const data::Samples& array, int64_t label);
// Replaces each label by its position among `known`, and fails, naming the sample, on one that is not there. Floats
// with a column for each class are soft labels, and stay as they are.
data::Samples number_labels(const std::string& name, const data::Samples& labels, const Ints& known,
                            int64_t ignore_index);
// What the ignored label becomes there, since its own number may be another's position.
constexpr int64_t kIgnoredPosition = -1;

}  // namespace gradloom
