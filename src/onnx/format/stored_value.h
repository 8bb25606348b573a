// Finding the file's own tensors in a model whose parameters have been tied, split or lifted.
#pragma once

#include "onnx/format/model.h"

namespace gradloom::onnx {

// What a Constant node of a local function is called once it is an initializer.
inline std::string lifted_name(const std::string& function_key, const std::string& constant) {
  return function_key + constant;
}

// The current value of a tensor that `graph` stored before its model was restored. None if there is no such tensor.
std::optional<Tensor> stored_value(const Model& model, const GraphDef& graph, const std::string& name);

Tensor transposed(const Tensor& matrix);
// With the first slice along the axis repeated to this length.
Tensor repeat_first(const Tensor& tensor, int64_t axis, int64_t length);

}  // namespace gradloom::onnx
