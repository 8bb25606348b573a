#pragma once

#include "base/dtype.h"

namespace gradloom {

// The position that an index means on an axis of this length. A negative one counts from the end.
inline int64_t wrap_index(int64_t index, int64_t length) {
  if (index < -length || index >= length) {
    fail("the index {} is out of range: expected 0 to {}, or a negative one down to {}", index, length - 1, -length);
  }
  return index < 0 ? index + length : index;
}

}  // namespace gradloom
