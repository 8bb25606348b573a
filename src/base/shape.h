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

// Inside the library every shape is static.
using Type = TensorType;

// "f32[2,3]"
std::string to_string(const Type& type);

}  // namespace gradloom

template <>
struct fmt::formatter<gradloom::Type> : gradloom::ToStringFormatter {};
