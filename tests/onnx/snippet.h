// Runs a few ONNX nodes whose first output is under test.
#pragma once

#include "reference/evaluate.h"
#include "support/onnx_cases.h"

namespace gradloom::test {

struct Snippet {
  std::string text;  // such as "(x) => (y) { y = Relu(x) }"
  Tensors inputs;
  int opset = 21;

  ImportedCase imported() const { return import_text(opset, "g " + text, inputs); }

  Tensor output() const {
    const ImportedCase model = imported();
    return reference::evaluate(model.graph, model.inputs)[0];
  }

  // Of the sum of the one float output.
  Tensor gradient(size_t input = 0) const {
    const ImportedCase model = imported();
    Flags wrt(model.inputs.size());
    wrt[input] = true;
    const Tensor ones = filled(model.graph.type(model.graph.outputs[0]), 1);
    return reference::evaluate(gradient_graph(model.graph, wrt), chain(model.inputs, Tensors{ones}))[0];
  }

  testing::AssertionResult fails_with(const std::string& words) const {
    try {
      output();
    } catch (const Error& error) {
      return testing::AssertionResult(std::string(error.what()).find(words) != std::string::npos) << error.what();
    }
    return testing::AssertionFailure() << "it ran";
  }
};

// Whether the row-major elements are these, up to f32's rounding.
inline testing::AssertionResult holds(const Tensor& found, const std::vector<double>& expected) {
  return all_close(converted(found, DType::kF64).reshaped({found.size()}),
                   from_doubles({DType::kF64, {std::ssize(expected)}}, expected), 1e-5, 1e-6);
}

inline Tensor vector_of(DType dtype, const std::vector<double>& values) {
  return from_doubles({dtype, {std::ssize(values)}}, values);
}

}  // namespace gradloom::test
