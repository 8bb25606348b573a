#pragma once

#include "onnx/format/model.h"
#include "support/checks.h"

namespace gradloom::test {

// A model imported as ONNX defines it, for these inputs.
struct ImportedCase {
  Graph graph;
  Tensors inputs;  // the model's, then the random key
  Flags wrt;       // the float inputs that no shape depends on
};

ImportedCase import_case(const onnx::Model& model, const Tensors& inputs);

// Imports a graph in ONNX's text syntax, such as "g (float[2] x) => (float[2] y) { y = Relu(x) }", with any functions
// after it. The domains com.microsoft, ai.onnx.ml and local are available.
ImportedCase import_text(int opset, const std::string& graph, const Tensors& inputs);
onnx::Model model_from_text(int opset, const std::string& graph);

inline Tensor floats(const Shape& shape, const std::vector<double>& values) {
  return from_doubles({DType::kF32, shape}, values);
}
inline Tensor integers(const Shape& shape, const Ints& values) { return from_ints({DType::kI64, shape}, values); }

}  // namespace gradloom::test
