#include "session/class_count.h"

#include <algorithm>

#include "base/tensor.h"
#include "session/dataset_access.h"

namespace gradloom {
namespace {

// A part at a time, since the labels may be many.
int64_t greatest_label(const Tensor& labels, int64_t ignored) {
  constexpr int64_t kPart = 1 << 16;
  const Tensor flat = labels.reshaped({labels.size()});
  int64_t greatest = -1;
  for (int64_t begin = 0; begin < flat.size(); begin += kPart) {
    for (const int64_t label : to_ints(rows_of(flat, begin, std::min(begin + kPart, flat.size())))) {
      if (label != ignored) greatest = std::max(greatest, label);
    }
  }
  return std::min(greatest, kMaxElements);
}

}  // namespace

int64_t count_classes(const Dataset& data, const Loss& loss) {
  if (!data.classes().empty()) return loss.kind == "bce" && data.classes().size() == 2 ? 1 : std::ssize(data.classes());
  const Arrays& arrays = DatasetAccess::of(data);
  if (!arrays.contains(loss.target) || arrays.at(loss.target).shape().empty()) return 0;
  const Tensor& target = arrays.at(loss.target);
  const size_t rank = target.shape().size();
  const bool is_column = target.size() == target.shape()[0];
  const bool takes_labels = loss.kind == "cross-entropy" || loss.kind == "nll";
  if (takes_labels && (is_column || !is_float(target.dtype()))) return greatest_label(target, loss.ignore_index) + 1;
  return is_column ? 1 : rank == 2 ? target.shape()[1] : 0;
}

}  // namespace gradloom
