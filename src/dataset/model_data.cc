#include "dataset/model_data.h"

#include "onnx/evidence/missing_values.h"
#include "onnx/format/editor.h"

namespace gradloom {

data::Recipe recipe_of(const onnx::Model& model) {
  data::Recipe recipe = with_context(model.label(), [&] { return data::recipe_in(model.metadata); });
  for (const onnx::NodeDef& node : model.graph.nodes) {
    if (recipe.classes.empty()) recipe.classes = onnx::attribute_or(node, "classlabels_strings", onnx::Names());
  }
  return recipe;
}

bool handles_missing(const onnx::Model& model) {
  const onnx::Names outputs = onnx::names_of(model.graph.outputs);
  return std::ranges::any_of(model.graph.inputs, [&](const onnx::Port& input) {
    return onnx::handles_missing(model.graph, input.name, outputs, {});
  });
}

}  // namespace gradloom
