// Arrays in files. A format is told by its content, never by its extension.
#pragma once

#include <functional>
#include <string>

#include "gradloom/tensor.h"

namespace gradloom::data {

// One array: .npy or IDX, either of them gzipped or not.
Tensor read_array(const std::string& path);

using OnSkip = std::function<void(const std::string& message)>;

// Named arrays: .npz, stored or compressed. With `on_skip`, those that hold no numbers are left out instead of refused.
Arrays read_arrays(const std::string& path, const OnSkip& on_skip = {});

// Writes an .npz file, whole or not at all, and with the same bytes for the same arrays. NumPy has no bfloat16, so
// that is written as float32.
void write_arrays(const std::string& path, const Arrays& arrays);

}  // namespace gradloom::data
