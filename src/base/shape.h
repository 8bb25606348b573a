#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace gradloom {

using Ints = std::vector<int64_t>;

// No tensor is larger, so a count of elements or bytes never overflows.
constexpr int64_t kMaxElements = int64_t{1} << 40;

// The product of the lengths. Fails on a negative length, and past kMaxElements.
int64_t element_count(std::span<const int64_t> shape);
// The product of the lengths of the axes in [begin, end).
int64_t element_count(const Shape& shape, int64_t begin, int64_t end);

// "[2,3]"
std::string to_string(const Ints& values);

// Row-major strides, in elements.
Ints dense_strides(const Shape& shape);

// begin, begin + 1, ..., end - 1
Ints iota(int64_t begin, int64_t end);
bool contains(const Ints& values, int64_t value);
// values[positions[0]], values[positions[1]], ...
Ints pick(const Ints& values, const Ints& positions);
// `values` less those at `positions`.
Ints without(const Ints& values, const Ints& positions);
// Without the axes of length one.
Shape squeezed(Shape shape);
Ints inverse_permutation(const Ints& permutation);

// Steps `index` through `shape` in row-major order. False after the last index, which wraps round to zeros.
bool advance(Ints& index, const Shape& shape);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

// Where a tensor's elements lie in a buffer: element i is at offset + sum(i * strides).
struct StridedView {
  Shape shape;
  Ints strides;
  int64_t offset = 0;

  static StridedView dense(const Shape& shape) { return {shape, dense_strides(shape)}; }
  StridedView sliced(const Shape& part, const Ints& starts, const Ints& steps) const;
  // The same elements in the same order, on as few axes as can be, but at least one.
  StridedView collapsed() const;
};

// The positions [begin, end).
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  // One member's share of `units` things. Shares differ by one at most, the last is a largest one, and some may be
  // empty.
  static Interval share(int64_t units, int64_t member, int64_t members) {
    return {units * member / members, units * (member + 1) / members};
  }
  int64_t size() const { return end - begin; }
  bool empty() const { return begin == end; }
};

// Inside the library every shape is static.
using Type = TensorType;

// "f32[2,3]"
std::string to_string(const Type& type);

// The position that an index means on an axis of this length. A negative one counts from the end.
inline int64_t wrap_index(int64_t index, int64_t length) {
  if (index < -length || index >= length) {
    fail("the index {} is out of range: expected 0 to {}, or a negative one down to {}", index, length - 1, -length);
  }
  return index < 0 ? index + length : index;
}

// A tensor seen as [outer, length, inner], for work along the middle axis.
struct Fold {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  // The middle is all the axes from the first of `axes` to the last.
  static Fold of(const Shape& shape, const Ints& axes) {
    const int64_t begin = axes.empty() ? 0 : axes.front();
    const int64_t end = axes.empty() ? 0 : axes.back() + 1;
    return {element_count(shape, 0, begin), element_count(shape, begin, end),
            element_count(shape, end, std::ssize(shape))};
  }

  bool operator==(const Fold&) const = default;
};

}  // namespace gradloom

template <>
struct fmt::formatter<gradloom::Type> : gradloom::ToStringFormatter {};
