// The axes that an operator's lists of bounds or lengths apply to.
#pragma once

#include "onnx/import/context.h"

namespace gradloom::onnx {

// The listed axes, or else the first `count`. Fails unless there are `count` distinct ones.
inline Ints listed_axes(const std::optional<Ints>& listed, int64_t count, int64_t rank) {
  Ints axes = normalize_axes(listed.value_or(iota(0, count)), rank);
  check(std::ssize(axes) == count && std::ssize(without(iota(0, rank), axes)) == rank - count,
        "expected {} distinct axes, found {}", count, to_string(axes));
  return axes;
}

}  // namespace gradloom::onnx
