#include "network/layer_modes.h"

#include <array>

#include "onnx/evidence/pytorch.h"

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

// One BatchNormalization, as one call of its function sees it.
struct BatchNorm {
  onnx::Use use;
  std::array<const Weight*, 4> inputs = {};  // its scale, bias and mean, from position 1
  bool is_mean_converted = false;
};

class BatchNorms {
 public:
  BatchNorms(const onnx::Model& model, const std::vector<Weight>& weights)
      : model_(model), uses_(model), pytorch_(model) {
    for (const Weight& weight : weights) {
      weights_[weight.name] = &weight;
      for (const onnx::Use& first : uses_.direct(weight.name)) add(weight, first);
    }
  }

  // The means of those that --batch-norm auto trains.
  std::set<std::string> choose(onnx::Inquiry& inquiry) const {
    std::set<std::string> means;
    onnx::Names stuck;
    for (const auto& [key, layer] : layers_) {
      // Without running statistics, the graph takes those of the batch itself.
      if (!trains(layer) || uses_.varies(layer.use.at(3))) continue;
      if (layer.inputs[3] == nullptr || layer.is_mean_converted) {
        stuck.push_back(layer.use.node->label());
      } else {
        means.insert(layer.inputs[3]->name);
      }
    }
    if (!stuck.empty()) {
      inquiry.ask({strf("May the BatchNormalization {} keep its statistics while it trains? They are computed in the "
                        "graph, so they cannot be updated.",
                        onnx::list_names(stuck)),
                   stuck,
                   {"--batch-norm as-exported"}});
    }
    return means;
  }

  int64_t count_added(const std::set<std::string>& means, const onnx::Producers& producers) const {
    std::set<const NodeDef*> nodes;
    for (const auto& [key, layer] : layers_) {
      const bool is_chosen = layer.inputs[3] != nullptr && means.contains(layer.inputs[3]->name);
      if (is_chosen && is_exported_for_inference(producers, *layer.use.node)) nodes.insert(layer.use.node);
    }
    return std::ssize(nodes);
  }

 private:
  void add(const Weight& weight, const onnx::Use& first) {
    for (const onnx::Use& use : uses_.follow({first})) {
      if (!use.is({"BatchNormalization"}) || use.input < 1 || use.input > 3) continue;
      BatchNorm& layer = layers_[{use.node, first.node->domain.empty() ? nullptr : first.node}];
      layer.use = use;
      layer.inputs[use.input] = &weight;
      layer.is_mean_converted |= use.input == 3 && first.only_moves() && !first.is({"Identity"});
    }
  }

  bool trains(const BatchNorm& layer) const {
    if (const Weight* scale = layer.inputs[1]) {
      const onnx::Initializer& stored = model_.graph.initializers.at(scale->name);
      const bool is_made_up = scale->kind == Weight::Kind::kConstant && is_uniform(stored.value) &&
                              pytorch_.of(scale->name, stored.metadata).kind != onnx::Provenance::Kind::kBuffer;
      if (!is_made_up) return scale->is_trainable;
    }
    return (layer.inputs[2] != nullptr && layer.inputs[2]->is_trainable) || follows_trained_layer(layer.use.at(0));
  }

  bool follows_trained_layer(const onnx::Use& input) const {
    for (std::optional<onnx::Use> node = uses_.origin(input); node;
         node = uses_.origin(node->at(uses_.varies(*node) ? 0 : 1))) {
      bool has_weight = false;
      for (onnx::Use use = *node; use.input < std::ssize(use.node->inputs); ++use.input) {
        const auto found = weights_.find(uses_.stored(use));
        if (found == weights_.end() || found->second->kind != Weight::Kind::kWeight) continue;
        if (found->second->is_trainable) return true;
        has_weight = !use.is({"Add"});
      }
      if (has_weight) break;
    }
    return false;
  }

  const onnx::Model& model_;
  onnx::Uses uses_;
  onnx::PyTorchRecord pytorch_;
  std::map<std::string, const Weight*> weights_;
  std::map<std::pair<const NodeDef*, const NodeDef*>, BatchNorm> layers_;  // by its node, and the call of its function
};

TrainingPlan::Modes count_modes(const onnx::Model& model, std::string_view op, LayerMode mode) {
  std::vector<const onnx::GraphDef*> graphs = {&model.graph};
  for (const auto& [key, function] : model.functions) graphs.push_back(&function.body);
  TrainingPlan::Modes counts;
  for (const onnx::GraphDef* graph : graphs) {
    const onnx::Producers producers(*graph);
    for (const NodeDef* node : onnx::all_nodes(*graph)) {
      if (!node->is(op)) continue;
      const std::optional<Tensor> ratio =
          op == "Dropout" ? producers.known_value(onnx::input_of(*node, 1)) : std::nullopt;
      if (ratio && to_doubles(*ratio) == std::vector{0.0}) continue;
      const bool is_off = mode == LayerMode::kInference ||
                          (mode != LayerMode::kTraining && is_exported_for_inference(producers, *node));
      ++(is_off ? counts.inference : counts.training);
    }
  }
  return counts;
}

}  // namespace

LayerModes choose_layer_modes(const onnx::Model& model, const std::vector<Weight>& weights, const Tuning& tuning,
                              onnx::Inquiry& inquiry) {
  LayerModes modes = {.dropout = tuning.dropout};
  if (modes.dropout == LayerMode::kAuto) {
    modes.dropout = std::ranges::any_of(weights, &Weight::is_trainable) ? LayerMode::kTraining : LayerMode::kInference;
  }
  modes.dropouts = count_modes(model, "Dropout", modes.dropout);
  modes.batch_norms = count_modes(model, "BatchNormalization", tuning.batch_norm);
  if (tuning.batch_norm == LayerMode::kAuto && modes.batch_norms.inference > 0) {
    const BatchNorms layers(model, weights);
    modes.trained_means = layers.choose(inquiry);
    const int64_t added = layers.count_added(modes.trained_means, onnx::Producers(model.graph));
    modes.batch_norms = {modes.batch_norms.training + added, modes.batch_norms.inference - added};
  }
  return modes;
}

onnx::Names describe(const LayerModes& modes) {
  onnx::Names lines;
  const auto add = [&](const TrainingPlan::Modes& counts, const char* op, const char* training, const char* inference) {
    const auto layers = [](int64_t count) { return strf("{} {}", count, count == 1 ? "layer" : "layers"); };
    onnx::Names parts;
    if (counts.training > 0) parts.push_back(strf("{} in {}", training, layers(counts.training)));
    if (counts.inference > 0) parts.push_back(strf("{} in {}", inference, layers(counts.inference)));
    if (!parts.empty()) lines.push_back(strf("{} {}", op, join(parts, ", and ")));
  };
  add(modes.batch_norms, "BatchNormalization", "uses each batch's statistics", "keeps its stored statistics");
  add(modes.dropouts, "Dropout", "is on", "is off");
  return lines;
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

}  // namespace gradloom
