#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gradloom/tensor.h"

namespace gradloom {

/// One array: .npy or IDX, gzipped or not, or an ONNX tensor whose name ends in .pb.
Tensor read_array(const std::string& path);
/// Named arrays: .npz. With `on_skip`, an array of strings or objects is left out and reported, instead of refused.
Arrays read_arrays(const std::string& path, const std::function<void(const std::string&)>& on_skip = {});
/// Writes an .npz file, whole or not at all.
void write_arrays(const std::string& path, const Arrays& arrays);

/// Fails if `path` could not be written, or is one of the `inputs`. For finding that out before a long run.
void check_output(const std::string& path, const std::vector<std::string>& inputs);

}  // namespace gradloom
