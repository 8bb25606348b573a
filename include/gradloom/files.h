#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gradloom/dataset.h"
#include "gradloom/options.h"

namespace gradloom {

/// One array: .npy or IDX, gzipped or not, or an ONNX tensor whose name ends in .pb.
GRADLOOM_API Tensor read_array(const std::string& path);
/// Named arrays: .npz or safetensors. With `on_skip`, an array of strings or objects is left out and reported, instead
/// of refused. Both functions map what is large, so the file must not be cut short while such a tensor is in use.
GRADLOOM_API Arrays read_arrays(const std::string& path, const std::function<void(const std::string&)>& on_skip = {});
/// Writes safetensors if the name ends in .safetensors, and otherwise .npz: whole or not at all.
GRADLOOM_API void write_arrays(const std::string& path, const Arrays& arrays);
/// Writes a file, whole or not at all.
GRADLOOM_API void write_file(const std::string& path, const std::string& bytes);

/// Whether the name is that of a CSV or Parquet file.
GRADLOOM_API bool is_table_name(const std::string& path);
/// Runs the model, and writes such a file, whole or not at all. It has a row for each sample: which that is, and then
/// a classifier's predicted class and probabilities, or any other model's outputs.
GRADLOOM_API void write_predictions(const std::string& path, const Model& model, const Dataset& data,
                                    const RunOptions& options = {});

/// Fails if `path` could not be written, or is one of the `inputs`. For finding that out before a long run.
GRADLOOM_API void check_output(const std::string& path, const std::vector<std::string>& inputs);

}  // namespace gradloom
