#include "session/model_data.h"

#include "onnx/editor.h"

namespace gradloom {

data::Recipe recipe_of(const onnx::Model& model) {
  data::Recipe recipe = with_context(model.label(), [&] { return data::recipe_in(model.metadata); });
  for (const onnx::NodeDef& node : model.graph.nodes) {
    if (recipe.classes.empty()) recipe.classes = onnx::attribute_or(node, "classlabels_strings", onnx::Names());
  }
  return recipe;
}

bool handles_missing(const onnx::Model& model) {
  return std::ranges::any_of(onnx::all_nodes(model.graph),
                             [](const onnx::NodeDef* node) { return node->is("IsNaN") || is_ml(*node, "Imputer"); });
}

}  // namespace gradloom
