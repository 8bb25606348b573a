// Reading and writing ONNX files.
#pragma once

#include <functional>

#include "onnx/model.h"

namespace gradloom::onnx {

// In the metadata of a Constant that was made dense: what the file calls its attribute.
constexpr const char* kStoredAsKey = "gradloom.stored_as";

// Reads external data too. Fails with the path and the cause.
Model read_model(const std::string& path);
Model read_model(std::span<const std::byte> bytes);
// From ONNX's text syntax.
Model parse_model(const std::string& text);
// A TensorProto, as ONNX's test data is stored.
Tensor read_tensor(const std::string& path);
// That of the top-level graph, in the file that `model` was read from.
Metadata graph_metadata(const Model& model);

// Writes the file that `model` was read from, atomically, with the values that its initializers have now, and with
// BatchNormalization and Dropout in inference form. Data that was external, or that would take the file past 2 GiB,
// goes to one file beside it. `model` is as read_model or restore_parameters returned it, but for those values.
// `notify` is told of older data files, which stay.
void write_model(const Model& model, const std::string& path,
                 const std::function<void(const std::string&)>& notify = {});
// The same, with all its data inside.
std::vector<std::byte> serialize_model(const Model& model);

}  // namespace gradloom::onnx
