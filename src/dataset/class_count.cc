#include "dataset/class_count.h"

#include <algorithm>

#include "dataset/dataset_access.h"

namespace gradloom {
namespace {

int64_t greatest_label(const data::Samples& labels, int64_t ignored) {
  int64_t greatest = -1;
  labels.scan([&](int64_t /*first*/, std::span<const double> values) {
    for (const double value : values) {
      if (const auto label = convert_element<int64_t>(value); label != ignored) greatest = std::max(greatest, label);
    }
    return true;
  });
  return std::min(greatest, kMaxElements);
}

}  // namespace

int64_t count_classes(const Dataset& data, const Loss& loss) {
  if (!data.classes().empty()) return loss.kind == "bce" && data.classes().size() == 2 ? 1 : std::ssize(data.classes());
  const data::NamedSamples& arrays = DatasetAccess::of(data);
  if (!arrays.contains(loss.target) || arrays.at(loss.target).shape().empty()) return 0;
  const data::Samples& target = arrays.at(loss.target);
  const size_t rank = target.shape().size();
  const bool is_column = target.size() == target.shape()[0];
  const bool takes_labels = loss.kind == "cross-entropy" || loss.kind == "nll" || loss.kind == "dice";
  if (takes_labels && (is_column || !is_float(target.dtype()))) return greatest_label(target, loss.ignore_index) + 1;
  return is_column ? 1 : rank == 2 ? target.shape()[1] : 0;
}

}  // namespace gradloom
