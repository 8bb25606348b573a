#include "network/network.h"

#include <cmath>

#include "base/suggest.h"
#include "dataset/dataset_access.h"
#include "dataset/texts.h"
#include "files/model_access.h"
#include "onnx/edit/default_inputs.h"
#include "onnx/edit/dynamic_int8.h"
#include "onnx/edit/reinitialize.h"
#include "onnx/evidence/classifier.h"
#include "onnx/evidence/gradient_paths.h"
#include "training/ranking.h"

namespace gradloom {
namespace {

using onnx::has;
using onnx::Names;
using onnx::Port;

constexpr int64_t kDefaultBatchSize = 32;

bool is_computed(const onnx::GraphDef& graph, const std::string& name) {
  return std::ranges::any_of(graph.nodes, [&](const onnx::NodeDef& node) { return has(node.outputs, name); });
}

bool has_loss(const Objective& objective) { return !objective.losses.empty() || objective.loss_model; }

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
  if (mode == LayerMode::kAsExported || mode == LayerMode::kAuto) return onnx::Form::kAsExported;
  return mode == LayerMode::kTraining ? onnx::Form::kTraining : onnx::Form::kInference;
}

}  // namespace

void check_objective(const Objective& objective) {
  require(has_loss(objective), "there is no loss; give --loss or --loss-model");
  require(objective.top_k >= 1, "--top-k is {}; expected at least 1", objective.top_k);
  check_losses(objective.losses);
}

bool takes_whole(const Dataset& data, const RunOptions& options) {
  return options.batch_size == 0 && options.sample_axes.empty() && !DatasetAccess::content_of(data).is_list;
}

onnx::Model restore_quietly(const onnx::Model& model, const Tuning& tuning) {
  onnx::Inquiry inquiry(model);
  onnx::Model restored = onnx::restore_parameters(model, tuning, inquiry);
  if (uses_lora(tuning)) Adaptation().add_lora(restored, tuning, 0);
  return restored;
}

// NOLINTNEXTLINE(modernize-pass-by-value): every caller keeps its model
Network::Network(const onnx::Model& model, Objective objective, const std::optional<Tuning>& tuning,
                 const Dataset& data, const RunOptions& options, Workspace& workspace,
                 const Circumstances& circumstances)
    : restored_(model),
      top_k_(objective.top_k),
      precedent_(circumstances.precedent),
      options_(options),
      workspace_(workspace),
      is_training_(tuning.has_value()),
      lists_questions_(circumstances.lists_questions),
      inquiry_(std::make_shared<onnx::Inquiry>(model, options.notify)) {
  require(options.batch_size >= 0, "the batch size is {}; expected at least 1", options.batch_size);
  onnx::override_initializers(restored_, data.names());
  collect_questions(data);
  collect_questions(circumstances.validation);
  if (tuning && tuning->new_head && !precedent_ && restored_.metadata.contains(data::kRecipeKey)) {
    data::Recipe recipe = data::recipe_in(restored_.metadata);
    recipe.classes.clear();
    restored_.metadata[data::kRecipeKey] = to_json(recipe);
  }
  if (!precedent_) check_read_alike(data, restored_);
  const std::optional<data::TextRecipe> text = data::recipe_in(data.metadata()).text;
  pooling_ = text ? text->pooling : circumstances.pooling;
  const bool prefers = std::ranges::count(objective.losses, "dpo", &Loss::kind) > 0;
  require(tuning || !prefers, "dpo compares with the model as a run began, so give `train` this data as --val");
  try {
    if (tuning) prepare_for_training(*tuning, objective, data);
    if (!tuning && std::ranges::any_of(objective.losses, ranks_sequences)) pool(objective, data);
    if (!tuning && has_loss(objective)) onnx::restore_dropouts(restored_, *inquiry_);
    for (const auto& [key, value] : data.metadata()) restored_.metadata[key] = value;
    bind(objective, data, circumstances);
  } catch (const Error&) {  // the cause may be the answer that was assumed in reading the data
    if (!DatasetAccess::content_of(data).questions.empty()) stop_at_questions();
    throw;
  }
  if (tuning) {
    Tuning own = *tuning;
    // As in TRL: with dropout, a model would differ from its reference before it had learnt anything.
    if (prefers && own.dropout == LayerMode::kAuto) own.dropout = LayerMode::kInference;
    choose_what_trains(own, circumstances);
  } else {
    for (const onnx::Parameter& parameter : onnx::find_parameters(restored_)) weights_.push_back({parameter});
  }
  for (const std::string& name : stop_gradient_) {
    if (is_computed(model_.graph, name)) continue;
    fail("--stop-gradient: no node computes '{}'{}", name, suggest(name, onnx::tensor_names(model_.graph)));
  }
  stop_at_questions();
  inquiry_->store_answers(model_);
  add_to_state(weights_, model_, workspace.state());
  if (prefers) keep_reference();
}

void Network::collect_questions(const Dataset& data) const {
  const DatasetAccess::Content& content = DatasetAccess::content_of(data);
  for (const Question& question : content.questions) inquiry_->ask(question);
  for (const auto& [matter, answer] : content.answers) inquiry_->remember(matter, answer);
}

void Network::stop_at_questions() const {
  if (!lists_questions_ && !questions().empty()) throw OpenQuestions(inquiry_->take_questions());
}

// A tensor is told from a constant by what reads it, and the nodes that were added for the losses have no say.
void Network::choose_what_trains(const Tuning& tuning, const Circumstances& circumstances) {
  const std::vector<Question> earlier = inquiry_->take_questions();
  const std::set<std::string> needed = onnx::needed_names(model_.graph, tensors_);
  const auto choose = [&](const Tuning& chosen, onnx::Inquiry& inquiry) {
    std::vector<Weight> weights = choose_weights(restored_, chosen, needed, inquiry, precedent_);
    adaptation_.choose(weights, chosen, needed);
    return weights;
  };
  weights_ = choose(tuning, *inquiry_);
  onnx::Inquiry silent(restored_);
  modes_ = choose_layer_modes(restored_, circumstances.training ? choose(*circumstances.training, silent) : weights_,
                              tuning, *inquiry_);
  const auto note_if_idle = [&](LayerMode mode, const TrainingPlan::Modes& counts, const char* option, const char* op) {
    if (mode != LayerMode::kTraining || counts.training > 0) return;
    notify(strf("{} has no effect: the file has no {} node; gradloom.export keeps those", option, op));
  };
  if (circumstances.is_batch_norm_given) {
    note_if_idle(tuning.batch_norm, modes_.batch_norms, "--batch-norm train", "BatchNormalization");
  }
  if (circumstances.is_dropout_given) note_if_idle(tuning.dropout, modes_.dropouts, "--dropout on", "Dropout");
  training_forms_ = {form_of(tuning.batch_norm), form_of(modes_.dropout)};
  if (modes_.batch_norms.training > 0) adaptation_.save_statistics(weights_);
  // Whether two tensors are one makes no difference if neither trains.
  const auto stays = [&](const std::string& name) {
    const auto weight = std::ranges::find(weights_, name, &Weight::name);
    return weight != weights_.end() && !weight->is_trainable && weight->kind != Weight::Kind::kInDoubt;
  };
  for (const Question& question : earlier) {
    if (question.tensors.empty() || !std::ranges::all_of(question.tensors, stays)) inquiry_->ask(question);
  }
  // A plan needs something to differentiate by.
  if (questions().empty() || std::ranges::any_of(weights_, &Weight::is_trainable)) return;
  for (Weight& weight : weights_) weight.is_trainable = weight.kind == Weight::Kind::kInDoubt;
}

void Network::bind(const Objective& objective, const Dataset& data, const Circumstances& circumstances) {
  texts_ = DatasetAccess::content_of(data).texts;
  can_pack_.reset();
  depends_on_length_.clear();
  model_ = restored_;
  adaptation_.apply(model_);
  // The range that activations are rounded to is the batch's, so padding and packing would change a text's result.
  if (is_training_ || texts_) onnx::multiply_in_floats(model_, !texts_);
  if (is_training_ && !precedent_) {
    detached_ = onnx::restore_gradient_paths(model_, stop_gradient_, *inquiry_);
    onnx::restore_recorded_dropouts(model_);
  }
  const Names given = data.names();
  const Names defaults = onnx::bind_default_inputs(model_, {given.begin(), given.end()});
  if (!defaults.empty()) notify(strf("the data leaves out some inputs; using {}", join(defaults)));
  if (texts_ && has_loss(objective)) onnx::keep_whole_cache(model_);
  const onnx::ArrayViews arrays = views_of(data);
  std::vector<Port> targets;
  for (const Loss& loss : objective.losses) {
    with_context(model_.label(), [&] { attach_loss(loss, arrays); });
    if (needs_target(loss)) targets.push_back({.name = loss.target});
  }
  if (objective.loss_model) {
    for (const Port& input : loss_model_.emplace(ModelAccess::of(*objective.loss_model)).graph.inputs) {
      is_computed(model_.graph, input.name) ? tensors_.push_back(input.name) : targets.push_back(input);
    }
  }
  if (has_loss(objective)) {
    for (const std::string& note : notes_on_randomness(model_, tensors_)) notify(note);
  } else {
    tensors_ = onnx::names_of(model_.graph.outputs);
  }
  bind_axes(data, circumstances);
  for (const Positions& positions : positions_) {
    if (!positions.padding.mask.empty()) targets.push_back({.name = positions.padding.mask});
  }

  ports_ = with_context(model_.label(), [&] { return inputs_needed(model_.graph, tensors_); });
  input_count_ = ports_.size();
  for (const Port& target : targets) {
    if (!has(onnx::names_of(ports_), target.name)) ports_.push_back(target);
  }
}

Network Network::rebound(const Objective& objective, const Dataset& data) const {
  Network other = giving({});
  other.array_axes_.clear();
  other.moved_outputs_.clear();
  other.collect_questions(data);
  other.stop_at_questions();
  other.bind(objective, data, {.takes_arrays_whole = !has_loss(objective) && takes_whole(data, options_)});
  other.stop_at_questions();
  std::erase_if(other.weights_,
                [&](const Weight& weight) { return has(onnx::names_of(other.model_.graph.inputs), weight.name); });
  return other;
}

void Network::prepare_for_training(const Tuning& tuning, Objective& objective, const Dataset& data) {
  check_tuning(tuning);
  restored_ = onnx::restore_parameters(restored_, tuning, *inquiry_, precedent_);
  stop_gradient_ = tuning.stop_gradient;
  if (!tuning.reinit.empty()) {
    const Names unknown = onnx::reinitialize(restored_, choose_reinit(restored_, tuning.reinit), options_.seed);
    if (!unknown.empty()) {
      notify(strf("--reinit knows no layer for {}, and draws from a normal distribution of deviation {}", join(unknown),
                  onnx::kFallbackDeviation));
    }
  }
  const bool needs_vector = tuning.new_head || std::ranges::count(objective.losses, "contrastive", &Loss::kind) > 0;
  const int64_t width = needs_vector ? pool(objective, data) : 0;
  if (tuning.new_head) {
    const Loss loss = objective.losses.empty() ? Loss() : objective.losses[0];
    notify(adaptation_.add_head(restored_, *tuning.new_head, data, loss, width, options_.seed));
  }
  if (uses_lora(tuning)) notify(adaptation_.add_lora(restored_, tuning, options_.seed));
}

void Network::attach_loss(Loss loss, const onnx::ArrayViews& arrays) {
  const Names outputs = onnx::names_of(model_.graph.outputs);
  const bool has_scores_later =
      outputs[0] == "hidden_states" && has(outputs, "logits") && (has_classes(loss) || loss.kind == "dpo");
  if (loss.output.empty()) loss.output = has_scores_later ? "logits" : outputs[0];
  if (!has(outputs, loss.output) && !is_computed(model_.graph, loss.output)) {
    fail("it has no tensor '{}'{}; its outputs are {}", loss.output,
         suggest(loss.output, onnx::tensor_names(model_.graph)), join(outputs));
  }
  if (!needs_target(loss)) {
    losses_.push_back(loss);
    tensors_.push_back(loss.output);
    return;
  }
  const std::string kind = loss.kind;
  if (kind == "dpo") loss.kind = "cross-entropy";
  const onnx::Attachment attached = onnx::attach_to_logits(model_, loss, arrays, *inquiry_);
  losses_.push_back(attached.loss);
  if (kind == "dpo") losses_.back().kind = kind;
  tensors_.push_back(attached.loss.output);
  if (!attached.labels.empty()) losses_.back().ignore_index = kIgnoredPosition;
  const OwnLabels own = {attached.labels, attached.labels.empty() ? 0 : loss.ignore_index};
  check(labels_.emplace(loss.target, own).first->second == own,
        "two losses would read '{}' as different labels; give one of them another array with target=NAME", loss.target);
}

onnx::Model Network::trained_model(bool is_copy) const {
  onnx::Model trained = restored_;
  onnx::override_initializers(trained, {});
  store_weights(weights_, workspace_.read_state(), trained);
  inquiry_->store_answers(trained);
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
  for (const Weight& weight : weights_) {
    if (!weight.is_trainable || workspace_.declared().contains(weight.average_key())) continue;
    workspace_.add_state(weight.average_key(), workspace_.whole_type(weight.key()));
    const Tensor& value = workspace_.read(weight.key());
    Tensor& average = workspace_.change(weight.average_key());
    if (average.data() != nullptr) std::copy_n(value.data(), value.bytes(), average.data());
  }
}

std::optional<int64_t> Network::exported_batch_size() const {
  for (size_t i = 0; i < input_count_; ++i) {
    const std::optional<Shape>& shape = ports_[i].shape;
    if (shape && !shape->empty() && has_samples(ports_[i].name))
      return (*shape)[0] > 0 ? std::optional((*shape)[0]) : std::nullopt;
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

void Network::check_loss_value(double loss) const {
  check(std::isfinite(loss), "the loss is {}; look for NaN or infinity in the data and the weights", loss);
  inspect_loss(loss);
}

StateBytes count_state(const Network& network, Workspace& workspace, std::optional<Position> position) {
  const auto& initializers = network.model().graph.initializers;
  StateBytes bytes;
  for (const auto& [name, initializer] : initializers) bytes.weights += type_of(initializer.value).bytes();
  bytes.weights += workspace.device_state().rounded_bytes();
  for (const auto& [key, tensor] : workspace.declared()) {
    const Holding holding = workspace.holding(key);
    const Type whole = workspace.whole_type(key);
    const bool is_weight = key.kind == StateKey::Kind::kWeight;
    (is_weight ? bytes.weights : bytes.optimizer) +=
        holding.local_type(whole, position.value_or(workspace.position())).bytes();
    // The state shares the model's memory, or has it released, unless it is a wider copy.
    const Type stored = is_weight ? type_of(initializers.at(key.parameter).value) : Type();
    if (is_weight && (stored == whole || holding != Holding())) bytes.weights -= stored.bytes();
  }
  return bytes;
}

TrainingPlan::Memory count_memory(const Network& network, Workspace& workspace, const Position& position,
                                  std::optional<int64_t> budget) {
  const StateBytes held = count_state(network, workspace, position);
  return {.total = held.total() + workspace.arena_bytes(),
          .weights = held.weights,
          .optimizer = held.optimizer,
          .arena = workspace.arena_bytes(),
          .arena_lower_bound = workspace.arena_lower_bound(),
          .budget = budget};
}

}  // namespace gradloom
