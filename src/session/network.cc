#include "session/network.h"

#include "onnx/file.h"

namespace gradloom {
namespace {

using onnx::Names;
using onnx::Port;

constexpr int64_t kDefaultBatchSize = 32;

bool has(const Names& names, const std::string& name) { return std::ranges::find(names, name) != names.end(); }

bool is_computed(const onnx::GraphDef& graph, const std::string& name) {
  return std::ranges::any_of(graph.nodes, [&](const onnx::NodeDef& node) { return has(node.outputs, name); });
}

std::vector<Port> inputs_needed(const onnx::GraphDef& graph, const Names& outputs) {
  const std::set<std::string> needed = onnx::needed_names(graph, outputs);
  std::vector<Port> inputs = graph.inputs;
  std::erase_if(inputs, [&](const Port& port) { return !needed.contains(port.name); });
  for (const Port& port : inputs)
    check(port.dtype.has_value(), "the input '{}' is no tensor of numbers, which is not supported", port.name);
  return inputs;
}

onnx::Form form_of(LayerMode mode) {
  if (mode == LayerMode::kAsExported) return onnx::Form::kAsExported;
  return mode == LayerMode::kTraining ? onnx::Form::kTraining : onnx::Form::kInference;
}

}  // namespace

Forms Forms::training(const Tuning& tuning) { return {form_of(tuning.batch_norm), form_of(tuning.dropout)}; }

void check_objective(const Objective& objective) {
  if (objective.losses.empty() && objective.loss_model.empty())
    throw UsageError("there is no loss; give --loss or --loss-model");
  std::ranges::for_each(objective.losses, check_loss);
}

Network::Network(const onnx::Model& model, const Objective& objective, const std::optional<Tuning>& tuning,
                 const RunOptions& options, Workspace& workspace)
    : model_(model),
      losses_(objective.losses),
      options_(options),
      workspace_(workspace),
      is_training_(tuning.has_value()) {
  if (options.batch_size < 0) throw UsageError(strf("the batch size is {}; expected at least 1", options.batch_size));
  const Names outputs = onnx::names_of(model.graph.outputs);
  std::vector<Port> targets;
  for (Loss& loss : losses_) {
    if (loss.output.empty()) loss.output = outputs[0];
    check(has(outputs, loss.output) || is_computed(model.graph, loss.output),
          "{} has no tensor '{}'; its outputs are {}", model.path, loss.output, join(outputs));
    tensors_.push_back(loss.output);
    if (needs_target(loss)) targets.push_back({.name = loss.target});
  }
  if (!objective.loss_model.empty()) {
    for (const Port& input : loss_model_.emplace(onnx::read_model(objective.loss_model)).graph.inputs) {
      is_computed(model.graph, input.name) ? tensors_.push_back(input.name) : targets.push_back(input);
    }
  }
  if (losses_.empty() && !loss_model_) tensors_ = outputs;

  ports_ = with_context(model.path, [&] { return inputs_needed(model.graph, tensors_); });
  input_count_ = ports_.size();
  for (const Port& target : targets) {
    if (!has(onnx::names_of(ports_), target.name)) ports_.push_back(target);
  }
  weights_ = choose_weights(model, tuning.value_or(Tuning()), tuning ? tensors_ : Names());
  add_to_state(weights_, model, workspace.state());
  if (tuning) stop_gradient_ = tuning->stop_gradient;
  for (const std::string& name : stop_gradient_)
    check(is_computed(model.graph, name), "--stop-gradient: no node computes '{}'", name);
}

std::optional<int64_t> Network::exported_batch_size() const {
  for (size_t i = 0; i < input_count_; ++i) {
    const std::optional<Shape>& shape = ports_[i].shape;
    if (shape && !shape->empty()) return (*shape)[0] > 0 ? std::optional((*shape)[0]) : std::nullopt;
  }
  return std::nullopt;
}

int64_t Network::batch_size() const {
  return options_.batch_size > 0 ? options_.batch_size : exported_batch_size().value_or(kDefaultBatchSize);
}

Feed Network::feed(const Arrays& arrays, bool is_whole) const {
  Feed feed(ports_, arrays, is_whole);
  for (const auto& [name, array] : arrays) {
    const bool is_known = name == "target" || has(onnx::names_of(chain(ports_, model_.graph.inputs)), name);
    if (!is_known) notify(strf("the array '{}' is not used: the model has no such input", name));
  }
  return feed;
}

void Network::notify(const std::string& message) const {
  if (options_.notify) options_.notify(message);
}

}  // namespace gradloom
