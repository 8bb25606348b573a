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

}  // namespace gradloom::test
