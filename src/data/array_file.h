// Arrays in files. A format is told by its content wherever it has a signature.
#pragma once

#include <functional>
#include <string>

#include "store/stored_array.h"

namespace gradloom::data {

// One array: .npy or IDX, either of them gzipped or not.
StoredArray open_array(const std::string& path);
Tensor read_array(const std::string& path);

using OnSkip = std::function<void(const std::string& message)>;

// Named arrays: .npz or safetensors. With `on_skip`, those that hold no numbers are left out instead of refused.
StoredArrays open_arrays(const std::string& path, const OnSkip& on_skip = {});
Arrays read_arrays(const std::string& path, const OnSkip& on_skip = {});

// Writes safetensors if the name ends so, and otherwise .npz: whole or not at all, and with the same bytes for the same
// arrays. NumPy has no bfloat16, so .npz holds that as float32.
void write_arrays(const std::string& path, const Arrays& arrays);

}  // namespace gradloom::data
