#include "dataset/value_checks.h"

#include <algorithm>
#include <cmath>

namespace gradloom {
namespace {

using data::Samples;

// Says what and where the first element is that `is_good` refuses. Empty if there is none.
template <class IsGood>
std::string find_bad(const std::string& name, const Samples& array, const IsGood& is_good) {
  std::string found;
  array.scan([&](int64_t first, std::span<const double> values) {
    const auto bad = std::ranges::find_if_not(values, is_good);
    if (bad == values.end()) return true;
    const int64_t sample = first + (bad - values.begin()) / array.sample_size();
    found = strf("the array '{}' holds {} in {}", name, *bad, to_string(array.origin(sample)));
    return false;
  });
  return found;
}

template <class IsGood>
void check_elements(const std::string& name, const Samples& array, const std::string& expected, const IsGood& is_good) {
  const std::string found = find_bad(name, array, is_good);
  check(found.empty(), "{}; expected {}", found, expected);
}

}  // namespace

void check_convertible(const std::string& name, const Samples& array, DType dtype) {
  if (is_float(dtype) || dtype == array.dtype()) return;
  visit_dtype(dtype, [&]<class T>() {
    check_elements(name, array, strf("a value that the model's {} input can hold", dtype),
                   [](double value) { return convert_element<double>(convert_element<T>(value)) == value; });
  });
}

void check_labels(const std::string& name, const Samples& labels, int64_t classes, int64_t ignore_index) {
  const std::string expected = strf("a label from 0 to {}, since the output has {} classes, or {} to ignore it",
                                    classes - 1, classes, ignore_index);
  check_elements(name, labels, expected, [&](double label) {
    return label == static_cast<double>(ignore_index) ||
           (label >= 0 && label < static_cast<double>(classes) && label == std::floor(label));
  });
}

void check_probabilities(const std::string& name, const Samples& targets, const Loss& loss) {
  check_elements(
      name, targets, strf("a target from 0 to 1 for {}, or {} to ignore it", loss.kind, loss.ignore_index),
      [&](double target) { return (target >= 0 && target <= 1) || target == static_cast<double>(loss.ignore_index); });
}

std::string check_finite(const std::string& name, const Samples& array, bool is_allowed) {
  if (!is_float(array.dtype()) || array.is_decoded()) return "";
  const std::string found = find_bad(name, array, [](double value) { return std::isfinite(value); });
  if (!found.empty() && !is_allowed) {
    check_elements(name, array, "a number, or else the loss is NaN too; correct or remove that sample",
                   [](double value) { return !std::isnan(value); });
  }
  return found;
}

bool holds_only(const Samples& array, int64_t label) {
  return find_bad("", array, [&](double value) { return value == static_cast<double>(label); }).empty();
}

Samples number_labels(const std::string& name, const Samples& labels, const Ints& known, int64_t ignore_index) {
  if (is_float(labels.dtype()) && labels.shape().size() == 2 && labels.shape()[1] == std::ssize(known)) return labels;
  std::map<int64_t, int64_t> positions;
  for (int64_t i = 0; i < std::ssize(known); ++i) positions[known[i]] = i;
  positions[ignore_index] = kIgnoredPosition;
  check_elements(name, labels, strf("one of the model's labels, {}", join(known)), [&](double label) {
    return label == std::floor(label) && positions.contains(convert_element<int64_t>(label));
  });
  return labels.renumbered([&](double label) { return positions.at(convert_element<int64_t>(label)); });
}

}  // namespace gradloom
