#pragma once

#include "gradloom/dataset.h"

namespace gradloom {

// The library's way into the public class.
struct DatasetAccess {
  static const Arrays& of(const Dataset& data) { return data.arrays_; }
};

}  // namespace gradloom
