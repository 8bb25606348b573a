#include "session/layer_forms.h"

#include "onnx/editor.h"

namespace gradloom {
namespace {

using onnx::NodeDef;

bool is_exported_for_inference(const onnx::GraphDef& graph, const NodeDef& node) {
  if (node.is("BatchNormalization"))
    return node.outputs.size() < 2 && onnx::attribute_or<int64_t>(node, "training_mode", 0) == 0;
  const std::string switch_name = onnx::input_of(node, 2);
  const std::optional<Tensor> is_on = onnx::known_value(graph, switch_name);
  return switch_name.empty() || (is_on && is_on->size() == 1 && to_ints(*is_on)[0] == 0);
}

struct Census {
  int64_t total = 0;
  int64_t for_inference = 0;
};

Census count_nodes(const onnx::Model& model, std::string_view op) {
  std::vector<const onnx::GraphDef*> graphs = {&model.graph};
  for (const auto& [key, function] : model.functions) graphs.push_back(&function.body);
  Census census;
  for (const onnx::GraphDef* graph : graphs) {
    for (const NodeDef* node : onnx::all_nodes(*graph)) {
      if (!node->is(op)) continue;
      ++census.total;
      if (is_exported_for_inference(*graph, *node)) ++census.for_inference;
    }
  }
  return census;
}

}  // namespace

onnx::Names notes_on_forms(const onnx::Model& model, const Tuning& tuning) {
  onnx::Names notes;
  const auto note = [&](LayerMode mode, const char* op, const char* remedy) {
    const int64_t count = mode == LayerMode::kAsExported ? count_nodes(model, op).for_inference : 0;
    if (count == 0) return;
    notes.push_back(strf("{} {} {} in inference form, as exported; {}", count, op,
                         count == 1 ? "node stays" : "nodes stay", remedy));
  };
  note(tuning.batch_norm, "BatchNormalization", "--batch-norm train uses each batch's statistics");
  note(tuning.dropout, "Dropout", "--dropout on drops elements");
  return notes;
}

bool uses_batch_statistics(const onnx::Model& model, const Tuning& tuning) {
  const auto [total, for_inference] = count_nodes(model, "BatchNormalization");
  if (tuning.batch_norm == LayerMode::kAsExported) return total > for_inference;
  return tuning.batch_norm == LayerMode::kTraining && total > 0;
}

}  // namespace gradloom
