// Reading and writing ONNX files.
#pragma once

#include <functional>

#include "onnx/format/model.h"

namespace gradloom::onnx {

// Reads external data too. Fails with the path and the cause.
Model read_model(const std::string& path);
Model read_model(std::span<const std::byte> bytes);
// From ONNX's text syntax.
Model parse_model(const std::string& text);
// A TensorProto, as ONNX's test data is stored.
Tensor read_tensor(const std::string& path);
// The metadata of the top-level graph, in the file that `model` was read from.
Metadata graph_metadata(const Model& model);
// The same of that graph's tensors, by name. It outlasts a tensor that a quantizer has replaced.
std::map<std::string, Metadata> tensor_metadata(const Model& model);

// Writes the file that `model` was read from, atomically, with the values that its initializers have now, and with
// BatchNormalization and Dropout in inference form. Data that was external, or that would take the file past 2 GiB,
// goes to one file beside it. `model` is as read_model or restore_parameters returned it, but for those values.
// `notify` is told of older data files, which stay.
void write_model(const Model& model, const std::string& path,
                 const std::function<void(const std::string&)>& notify = {});
// The same, with all its data inside.
std::vector<std::byte> serialize_model(const Model& model);

// Fails with a UsageError on a standard operator's node that ONNX's checker would refuse.
void check_schema(const NodeDef& node, const Opsets& opsets);
// Readies a model that was read from no file for write_model.
void attach_source(Model& model);
// An emitted graph as a model for write_model.
Model emit_model(GraphDef graph);

// `model` for write_model, with this metadata, and with a graph that is a part of its own. A node of that graph may
// have other inputs or, if it has no attributes, another operator. A new one has at most a tensor for an attribute.
Model part_of_model(const Model& model, GraphDef part, Metadata metadata);

// Brings what the file declares of these tensors' shapes up to date. It is dropped where the model does not know it.
void redeclare(Model& model, const std::set<std::string>& tensors);

}  // namespace gradloom::onnx
