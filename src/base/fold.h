#pragma once

#include "base/shape.h"

namespace gradloom {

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
