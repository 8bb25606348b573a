#include "session/network.h"

#include "base/suggest.h"
#include "onnx/classifier.h"
#include "onnx/default_inputs.h"
#include "onnx/reinitialize.h"
#include "onnx/restore.h"
#include "session/layer_forms.h"
#include "session/model_access.h"

namespace gradloom {
namespace {

using onnx::has;
using onnx::Names;
using onnx::Port;

constexpr int64_t kDefaultBatchSize = 32;

bool is_computed(const onnx::GraphDef& graph, const std::string& name) {
  return std::ranges::any_of(graph.nodes, [&](const onnx::NodeDef& node) { return has(node.outputs, name); });
}

std::string suggest_tensor(const onnx::GraphDef& graph, const std::string& typed) {
  return suggest(typed, onnx::tensor_names(graph));
}

std::vector<Port> inputs_needed(const onnx::GraphDef& graph, const Names& outputs) {
  const std::set<std::string> needed = onnx::needed_names(graph, outputs);
  std::vector<Port> inputs = graph.inputs;
  std::erase_if(inputs, [&](const Port& port) { return !needed.contains(port.name); });
  for (const Port& port : inputs) {
    check(port.dtype.has_value(), "the input '{}' is no tensor of numbers, which is not supported", port.name);
  }
  return inputs;
}

onnx::Form form_of(LayerMode mode) {
  if (mode == LayerMode::kAsExported) return onnx::Form::kAsExported;
  return mode == LayerMode::kTraining ? onnx::Form::kTraining : onnx::Form::kInference;
}

}  // namespace

Forms Forms::training(const Tuning& tuning) { return {form_of(tuning.batch_norm), form_of(tuning.dropout)}; }

void check_objective(const Objective& objective) {
  if (objective.losses.empty() && !objective.loss_model) {
    throw UsageError("there is no loss; give --loss or --loss-model");
  }
  if (objective.top_k < 1) throw UsageError(strf("--top-k is {}; expected at least 1", objective.top_k));
  check_losses(objective.losses);
}

onnx::Model restore_quietly(const onnx::Model& model, const Tuning& tuning) {
  onnx::Model restored = onnx::restore_parameters(model, !tuning.keep_merged, [](const std::string& /*message*/) {});
  if (uses_lora(tuning)) Adaptation().add_lora(restored, tuning, 0);
  return restored;
}

// NOLINTNEXTLINE(modernize-pass-by-value): every caller keeps its model
Network::Network(const onnx::Model& model, const Objective& objective, const std::optional<Tuning>& tuning,
                 const Dataset& data, const RunOptions& options, Workspace& workspace)
    : restored_(model),
      top_k_(objective.top_k),
      options_(options),
      workspace_(workspace),
      is_training_(tuning.has_value()) {
  if (options.batch_size < 0) throw UsageError(strf("the batch size is {}; expected at least 1", options.batch_size));
  const bool has_loss = !objective.losses.empty() || objective.loss_model;
  if (tuning) prepare_for_training(*tuning, objective, data);
  if (!tuning && has_loss) onnx::restore_dropouts(restored_);
  for (const auto& [key, value] : data.metadata()) restored_.metadata[key] = value;
  bind(objective, data);
  // A tensor is told from a constant by what reads it, and the nodes that were added for the losses have no say.
  const std::set<std::string> needed = onnx::needed_names(model_.graph, tuning ? tensors_ : Names());
  weights_ = choose_weights(restored_, tuning.value_or(Tuning()), needed);
  if (tuning) adaptation_.choose(weights_, *tuning, needed);
  add_to_state(weights_, model_, workspace.state());
  if (tuning) stop_gradient_ = tuning->stop_gradient;
  for (const std::string& name : stop_gradient_) {
    if (is_computed(model_.graph, name)) continue;
    fail("--stop-gradient: no node computes '{}'{}", name, suggest_tensor(model_.graph, name));
  }
}

void Network::bind(const Objective& objective, const Dataset& data) {
  model_ = restored_;
  adaptation_.apply(model_);
  bind_defaults(data);
  std::vector<Port> targets;
  for (const Loss& loss : objective.losses) {
    with_context(model_.label(), [&] { attach_loss(loss); });
    if (needs_target(loss)) targets.push_back({.name = loss.target});
  }
  if (objective.loss_model) {
    for (const Port& input : loss_model_.emplace(ModelAccess::of(*objective.loss_model)).graph.inputs) {
      is_computed(model_.graph, input.name) ? tensors_.push_back(input.name) : targets.push_back(input);
    }
  }
  if (!losses_.empty() || loss_model_) {
    for (const std::string& note : notes_on_randomness(model_, tensors_)) notify(note);
  } else {
    tensors_ = onnx::names_of(model_.graph.outputs);
  }

  ports_ = with_context(model_.label(), [&] { return inputs_needed(model_.graph, tensors_); });
  input_count_ = ports_.size();
  for (const Port& target : targets) {
    if (!has(onnx::names_of(ports_), target.name)) ports_.push_back(target);
  }
}

Network Network::rebound(const Objective& objective, const Dataset& data) const {
  Network other = giving({});
  other.bind(objective, data);
  return other;
}

void Network::prepare_for_training(const Tuning& tuning, const Objective& objective, const Dataset& data) {
  check_tuning(tuning);
  restored_ = onnx::restore_parameters(restored_, !tuning.keep_merged, std::bind_front(&Network::notify, this));
  for (const std::string& note : notes_on_forms(restored_, tuning)) notify(note);
  if (!tuning.reinit.empty()) {
    const Names unknown = onnx::reinitialize(restored_, choose_reinit(restored_, tuning.reinit), options_.seed);
    if (!unknown.empty()) {
      notify(strf("--reinit knows no layer for {}, and draws from a normal distribution of deviation {}", join(unknown),
                  onnx::kFallbackDeviation));
    }
  }
  if (tuning.new_head) {
    const Loss loss = objective.losses.empty() ? Loss() : objective.losses[0];
    notify(adaptation_.add_head(restored_, *tuning.new_head, data, loss, options_.seed));
  }
  if (uses_lora(tuning)) notify(adaptation_.add_lora(restored_, tuning, options_.seed));
}

void Network::bind_defaults(const Dataset& data) {
  const Names given = data.names();
  const Names defaults = onnx::bind_default_inputs(model_, {given.begin(), given.end()});
  if (!defaults.empty()) notify(strf("the data leaves out some inputs; using {}", join(defaults)));
}

void Network::attach_loss(Loss loss) {
  const Names outputs = onnx::names_of(model_.graph.outputs);
  if (loss.output.empty()) loss.output = outputs[0];
  if (!has(outputs, loss.output) && !is_computed(model_.graph, loss.output)) {
    fail("it has no tensor '{}'{}; its outputs are {}", loss.output, suggest_tensor(model_.graph, loss.output),
         join(outputs));
  }
  if (!needs_target(loss)) {
    losses_.push_back(loss);
    tensors_.push_back(loss.output);
    return;
  }
  const onnx::Attachment attached = onnx::attach_to_logits(model_, loss);
  for (const std::string& note : attached.notes) notify(note);
  losses_.push_back(attached.loss);
  tensors_.push_back(attached.loss.output);
  if (!attached.labels.empty()) losses_.back().ignore_index = kIgnoredPosition;
  const OwnLabels own = {attached.labels, attached.labels.empty() ? 0 : loss.ignore_index};
  check(labels_.emplace(loss.target, own).first->second == own,
        "two losses would read '{}' as different labels; give one of them another array with target=NAME", loss.target);
}

onnx::Model Network::trained_model(bool is_copy) const {
  onnx::Model trained = restored_;
  store_weights(weights_, workspace_.state(), trained);
  if (is_copy) onnx::unshare(trained);
  adaptation_.finish(trained);
  return trained;
}

Network Network::giving(Names tensors) const {
  Network other = *this;
  other.losses_.clear();
  other.labels_.clear();
  other.loss_model_.reset();
  other.tensors_ = std::move(tensors);
  return other;
}

void Network::keep_averages() const {
  Arrays& state = workspace_.state();
  for (const Weight& weight : weights_) {
    if (!weight.is_trainable || state.contains(weight.average_key())) continue;
    const Tensor& value = state.at(weight.key());
    Tensor& average = workspace_.add_state(weight.average_key(), workspace_.whole_type(weight.key()));
    if (average.data() != nullptr) std::copy_n(value.data(), value.bytes(), average.data());
  }
}

std::optional<int64_t> Network::exported_batch_size() const {
  for (size_t i = 0; i < input_count_; ++i) {
    const std::optional<Shape>& shape = ports_[i].shape;
    if (shape && !shape->empty()) return (*shape)[0] > 0 ? std::optional((*shape)[0]) : std::nullopt;
  }
  return std::nullopt;
}

int64_t Network::batch_size() const {
  if (options_.batch_size > 0) return options_.batch_size;
  const std::optional<int64_t> exported = exported_batch_size();
  if (exported) notify(strf("the batch size is {}, as the model was exported; --batch-size sets another", *exported));
  return exported.value_or(kDefaultBatchSize);
}

void Network::inspect_loss(double loss) const {
  const auto is_nll = [](const Loss& term) { return term.kind == "nll" && term.weight > 0; };
  if (loss < 0 && !loss_model_ && std::ranges::all_of(losses_, is_nll)) {
    notify("nll is negative, so it was not given log-probabilities; use cross-entropy, with the logits as --output");
  }
}

void Network::notify(const std::string& message) const {
  if (options_.notify && told_->insert(message).second) options_.notify(message);
}

}  // namespace gradloom
