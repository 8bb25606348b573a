#include "session/layer_forms.h"

#include "onnx/editor.h"

namespace gradloom {
namespace {

using onnx::NodeDef;

bool is_exported_for_inference(const onnx::Producers& producers, const NodeDef& node) {
  if (node.is("BatchNormalization"))
    return node.outputs.size() < 2 && onnx::attribute_or<int64_t>(node, "training_mode", 0) == 0;
  const std::string switch_name = onnx::input_of(node, 2);
  const std::optional<Tensor> is_on = producers.known_value(switch_name);
  return switch_name.empty() || (is_on && is_on->size() == 1 && to_ints(*is_on)[0] == 0);
}

bool draws_always(const NodeDef& node) {
  return onnx::is_any(
      node, {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"});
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
    const onnx::Producers producers(*graph);
    for (const NodeDef* node : onnx::all_nodes(*graph)) {
      if (!node->is(op)) continue;
      ++census.total;
      if (is_exported_for_inference(producers, *node)) ++census.for_inference;
    }
  }
  return census;
}

}  // namespace

onnx::Names notes_on_forms(const onnx::Model& model, const Tuning& tuning) {
  onnx::Names notes;
  const auto note = [&](LayerMode mode, const char* op, const char* option, const char* effect,
                        const char* export_option) {
    const auto [total, count] = count_nodes(model, op);
    if (mode == LayerMode::kTraining && total == 0) {
      notes.push_back(strf("{} has no effect: the file has no {} node; if PyTorch's exporter removed them, export {}",
                           option, op, export_option));
    }
    if (mode != LayerMode::kAsExported || count == 0) return;
    notes.push_back(strf("{} {} {} in inference form, as exported; {} {}", count, op,
                         count == 1 ? "node stays" : "nodes stay", option, effect));
  };
  note(tuning.batch_norm, "BatchNormalization", "--batch-norm train", "uses each batch's statistics",
       "with optimize=False, or training=TRAINING");
  note(tuning.dropout, "Dropout", "--dropout on", "drops elements", "in training mode");
  return notes;
}

onnx::Names notes_on_randomness(const onnx::Model& model, const onnx::Names& outputs) {
  const std::set<std::string> needed = onnx::needed_names(model.graph, outputs);
  std::vector<const NodeDef*> pending;
  for (const NodeDef& node : model.graph.nodes) {
    if (node.defines_any(needed)) pending.push_back(&node);
  }
  std::set<const onnx::GraphDef*> seen;
  onnx::Names random;
  for (size_t i = 0; i < pending.size(); ++i) {
    const NodeDef& node = *pending[i];
    if (draws_always(node)) random.push_back(strf("{} '{}'", node.op_type, node.label()));
    std::vector<const onnx::GraphDef*> bodies = node.subgraphs();
    const auto function = model.functions.find(onnx::function_key(node.domain, node.op_type, node.overload));
    if (function != model.functions.end()) bodies.push_back(&function->second.body);
    for (const onnx::GraphDef* body : bodies) {
      if (!seen.insert(body).second) continue;
      for (const NodeDef& inner : body->nodes) pending.push_back(&inner);
    }
  }
  if (random.empty()) return {};
  const std::string subject = random.size() == 1 ? "stays" : strf("and {} more stay", random.size() - 1);
  return {strf("{} {} random in evaluation, under --dropout off and in the trained file", random[0], subject)};
}

bool uses_batch_statistics(const onnx::Model& model, const Tuning& tuning) {
  const auto [total, for_inference] = count_nodes(model, "BatchNormalization");
  if (tuning.batch_norm == LayerMode::kAsExported) return total > for_inference;
  return tuning.batch_norm == LayerMode::kTraining && total > 0;
}

}  // namespace gradloom
