// What PyTorch's exporters say of a node: the call that it came from, and the module that made that call.
#pragma once

#include "onnx/format/model.h"

namespace gradloom::onnx {

// In a Gather's metadata: the row of its table that gets no gradient.
constexpr const char* kPaddingRowKey = "gradloom.padding_row";

// All its fields are empty unless the default exporter recorded it. Every node of one call has the same.
struct TorchCall {
  std::string result;    // "%linear_2"
  std::string function;  // "max"
  std::string overload;  // "dim"
  Names arguments;       // "%x", "1", "None"; lists are flattened

  bool is(std::initializer_list<std::string_view> functions) const {
    return std::ranges::find(functions, function) != functions.end();
  }
};
TorchCall torch_call(const NodeDef& node);

// The row of an embedding that gets no gradient, if one is recorded for this node.
std::optional<int64_t> padding_index(const NodeDef& node);
// The dotted path of the module that a node ran in, such as "encoder.layer.0.query". Empty if it is not recorded.
std::string module_path(const NodeDef& node);

// The runs of characters between separators.
Names words_of(const std::string& text, const char* separators);
// The strings in a list that Python printed under this key.
Names python_list(const Metadata& metadata, const char* key);

}  // namespace gradloom::onnx
