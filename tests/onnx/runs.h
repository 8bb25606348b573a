// Imports a graph in ONNX's text syntax and runs it on the reference evaluator.
#pragma once

#include "reference/evaluate.h"
#include "support/onnx_cases.h"

namespace gradloom::test {

inline Tensors outputs_of(const ImportedCase& imported) { return reference::evaluate(imported.graph, imported.inputs); }

// The gradient of the sum of the float outputs, for each input that the case can be differentiated by.
inline Tensors gradients_of_sum(const ImportedCase& imported) {
  Tensors inputs = imported.inputs;
  for (const Type& type : imported.graph.types(imported.graph.outputs)) {
    if (is_float(type.dtype)) inputs.push_back(filled(type, 1));
  }
  return reference::evaluate(gradient_graph(imported.graph, imported.wrt), inputs);
}

inline testing::AssertionResult gives(const ImportedCase& imported, const Tensors& outputs) {
  return all_close(outputs_of(imported), outputs, 1e-6, 0);
}

// Checks finite differences too.
inline testing::AssertionResult has_gradients(const ImportedCase& imported, const Tensors& gradients) {
  const testing::AssertionResult result = all_close(gradients_of_sum(imported), gradients, 1e-6, 0);
  return result ? gradients_match_differences(imported.graph, imported.inputs, imported.wrt) : result;
}

// The message that importing or running fails with. Empty if neither does.
inline std::string failure_of(int opset, const std::string& graph, const Tensors& inputs) {
  try {
    outputs_of(import_text(opset, graph, inputs));
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

// A graph of these nodes, with the inputs a, b, c and so on, and the output y. The importer takes the inputs' types
// from the tensors, so the declared ones do not matter.
inline std::string graph_of(const std::string& nodes, size_t inputs) {
  std::vector<std::string> ports(inputs);
  for (size_t i = 0; i < inputs; ++i) ports[i] = strf("float {}", static_cast<char>('a' + i));
  return strf("g ({}) => (float y) {{ {} }}", join(ports), nodes);
}
inline ImportedCase import_nodes(int opset, const std::string& nodes, const Tensors& inputs) {
  return import_text(opset, graph_of(nodes, inputs.size()), inputs);
}
inline std::string failure_of_nodes(int opset, const std::string& nodes, const Tensors& inputs) {
  return failure_of(opset, graph_of(nodes, inputs.size()), inputs);
}

// A few nodes whose first output is under test.
struct Snippet {
  std::string text;  // such as "(x) => (y) { y = Relu(x) }"
  Tensors inputs;
  int opset = 21;

  ImportedCase imported() const { return import_text(opset, "g " + text, inputs); }

  Tensor output() const { return outputs_of(imported())[0]; }

  // Of the sum of the one float output.
  Tensor gradient(size_t input = 0) const {
    ImportedCase model = imported();
    model.wrt.assign(model.inputs.size(), false);
    model.wrt[input] = true;
    return gradients_of_sum(model)[0];
  }

  testing::AssertionResult fails_with(const std::string& words) const {
    const std::string message = failure_of(opset, "g " + text, inputs);
    if (message.empty()) return testing::AssertionFailure() << "it ran";
    return testing::AssertionResult(message.find(words) != std::string::npos) << message;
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
