#include "emit/round_trip.h"

#include <onnx/checker.h>

#include "onnx/emit/emit.h"
#include "onnx/format/proto.h"
#include "reference/evaluate.h"
#include "support/onnx_cases.h"

namespace gradloom::test {
namespace {

onnx::Names numbered(const char* stem, size_t count) {
  onnx::Names names;
  for (size_t i = 0; i < count; ++i) names.push_back(strf("{}{}", stem, i));
  return names;
}

// The reference rounds a composite once, and its pieces one by one.
testing::AssertionResult agree(const Graph& graph, const Tensors& found, const Tensors& expected) {
  double tolerance = 1e-5;
  for (const Graph::Definition& value : graph.values) {
    if (is_half(value.type.dtype)) tolerance = 1e-2;
  }
  return all_close(found, expected, tolerance, tolerance);
}

}  // namespace

Tensors cotangents_for(const Graph& graph) {
  std::mt19937 random(1);
  Tensors cotangents;
  for (const Type& type : graph.types(graph.outputs)) {
    if (is_float(type.dtype)) cotangents.push_back(random_tensor(type, random));
  }
  return cotangents;
}

testing::AssertionResult survives_emission(const Graph& graph, const Tensors& inputs, const Flags& wrt) {
  Graph named = graph;
  named.input_names = numbered("x", graph.inputs.size());
  const onnx::Model model = onnx::emit_model(onnx::emit_graph(named, numbered("y", graph.outputs.size())));
  ::ONNX_NAMESPACE::checker::check_model(model.source->proto, true);

  const ImportedCase again = import_case(model, inputs);
  if (auto same = agree(graph, reference::evaluate(again.graph, again.inputs), reference::evaluate(graph, inputs));
      !same || !any(wrt)) {
    return same;
  }
  const Tensors cotangents = cotangents_for(graph);
  // The import has one more input, its random key.
  return agree(graph,
               reference::evaluate(gradient_graph(again.graph, chain(wrt, Flags{false})),
                                   chain(again.inputs, cotangents)),
               reference::evaluate(gradient_graph(graph, wrt), chain(inputs, cotangents)))
         << " of the gradient";
}

}  // namespace gradloom::test
