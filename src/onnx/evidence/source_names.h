// What the PyTorch module that a file came from calls the file's tensors, whatever the exporter has made of them.
#pragma once

#include "onnx/format/model.h"

namespace gradloom::onnx {

struct SourceName {
  std::string tensor;  // the initializer
  std::string module;  // "encoder.layer.0.query"
  std::string field;   // "weight"
  bool is_layer = false;
  bool has_inputs_first = false;              // in the file, where it is a layer's matrix
  std::optional<bool> is_transposed = false;  // from how the module holds it. None if the file does not show that
  std::string doubt;                          // why the tensor cannot stand for the module's, if it cannot

  std::string path() const { return module.empty() ? field : module + "." + field; }
};

// A tensor that several modules share has a name for each, and one whose name is lost has none.
std::vector<SourceName> find_source_names(const Model& model);

}  // namespace gradloom::onnx
