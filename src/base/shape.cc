#include "base/shape.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace gradloom {

int64_t element_count(std::span<const int64_t> shape) {
  // An empty tensor's other axes are bounded too, because strides multiply them.
  int64_t nonzero = 1;
  bool empty = false;
  for (const int64_t length : shape) {
    if (length < 0) fail("the shape [{}] has a negative length", join(shape, ","));
    if (length > kMaxElements / nonzero) fail("the shape [{}] is past the limit of 2^40 elements", join(shape, ","));
    empty = empty || length == 0;
    nonzero *= std::max<int64_t>(length, 1);
  }
  return empty ? 0 : nonzero;
}

int64_t element_count(const Shape& shape, int64_t begin, int64_t end) {
  return element_count(std::span(shape).subspan(begin, end - begin));
}

std::string to_string(const Ints& values) { return "[" + join(values, ",") + "]"; }

Ints dense_strides(const Shape& shape) {
  Ints strides(shape.size(), 1);
  for (int64_t axis = std::ssize(shape) - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Ints iota(int64_t begin, int64_t end) {
  Ints values(std::max<int64_t>(end - begin, 0));
  std::iota(values.begin(), values.end(), begin);
  return values;
}

bool contains(const Ints& values, int64_t value) { return std::ranges::find(values, value) != values.end(); }

Ints pick(const Ints& values, const Ints& positions) {
  Ints picked;
  for (const int64_t position : positions) picked.push_back(values.at(position));
  return picked;
}

Ints without(const Ints& values, const Ints& positions) {
  Ints kept;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (!contains(positions, i)) kept.push_back(values[i]);
  }
  return kept;
}

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

Ints inverse_permutation(const Ints& permutation) {
  Ints inverse(permutation.size());
  for (int64_t i = 0; i < std::ssize(permutation); ++i) inverse.at(permutation[i]) = i;
  return inverse;
}

bool advance(Ints& index, const Shape& shape) {
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

int64_t TensorType::size() const { return element_count(shape); }
int64_t TensorType::bytes() const { return size() * size_of(dtype); }

std::string to_string(const Type& type) { return strf("{}{}", type.dtype, to_string(type.shape)); }

StridedView StridedView::sliced(const Shape& part, const Ints& starts, const Ints& steps) const {
  StridedView view = {part, strides, offset};
  for (size_t axis = 0; axis < part.size(); ++axis) {
    view.offset += starts[axis] * strides[axis];
    view.strides[axis] *= steps[axis];
  }
  return view;
}

StridedView StridedView::collapsed() const {
  StridedView merged = {.offset = offset};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] <= 1) continue;
    if (!merged.shape.empty() && merged.strides.back() == strides[axis] * shape[axis]) {
      merged.shape.back() *= shape[axis];
      merged.strides.back() = strides[axis];
    } else {
      merged.shape.push_back(shape[axis]);
      merged.strides.push_back(strides[axis]);
    }
  }
  return merged.shape.empty() ? StridedView{{1}, {1}, offset} : merged;
}

}  // namespace gradloom
