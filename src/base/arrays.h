// Tensors by name.
#pragma once

#include "base/tensor.h"

namespace gradloom {

Arrays cloned(Arrays arrays);
// Converts each of `values` into the tensor of its name. Fails with a UsageError, before it changes any, on another
// name or shape.
void overwrite(Arrays tensors, const Arrays& values);

}  // namespace gradloom
