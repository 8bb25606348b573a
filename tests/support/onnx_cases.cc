#include "support/onnx_cases.h"

#include "ir/rewrite.h"
#include "ir/verify.h"
#include "onnx/format/file.h"
#include "onnx/import/import.h"

namespace gradloom::test {

ImportedCase import_case(const onnx::Model& model, const Tensors& inputs) {
  check(inputs.size() == model.graph.inputs.size(), "the model has {} inputs", model.graph.inputs.size());
  ImportedCase result = {.inputs = chain(inputs, Tensors{zeros({DType::kU64, {}})})};
  Builder builder;
  Values values;
  for (const Tensor& input : result.inputs) {
    values.push_back(builder.input(type_of(input)));
    result.wrt.push_back(is_float(input.dtype()));
  }
  onnx::ImportRequest request = {.outputs = onnx::names_of(model.graph.outputs), .key = values.back()};
  for (size_t i = 0; i < inputs.size(); ++i) request.values[model.graph.inputs[i].name] = values[i];
  request.specialize = [&](Value input) {
    result.wrt[input.id()] = false;
    return result.inputs[input.id()];
  };
  result.graph = remove_dead_nodes(builder.finish(onnx::import_model(builder, model, request).outputs));
  verify(result.graph);
  return result;
}

onnx::Model model_from_text(int opset, const std::string& graph) {
  return onnx::parse_model(strf(
      R"(<ir_version: 10, opset_import: ["": {}, "com.microsoft": 1, "ai.onnx.ml": 3, "local": 1]> {})", opset, graph));
}

ImportedCase import_text(int opset, const std::string& graph, const Tensors& inputs) {
  return import_case(model_from_text(opset, graph), inputs);
}

}  // namespace gradloom::test
