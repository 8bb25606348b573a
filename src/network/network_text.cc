// What a network needs to know, and to add, where its data is text.

#include "dataset/texts.h"
#include "network/influence.h"
#include "network/length_dependence.h"
#include "network/network.h"
#include "onnx/edit/default_inputs.h"
#include "onnx/edit/layers.h"
#include "onnx/edit/pooling.h"
#include "ops/constant.h"
#include "passes/pack_sequences.h"
#include "training/ranking.h"

namespace gradloom {
namespace {

// Empty if there is none.
std::string array_holding(text::Field field, const std::map<std::string, text::Field>& fields) {
  const auto found = std::ranges::find(fields, field, [](const auto& entry) { return entry.second; });
  return found != fields.end() ? found->first : "";
}

// As far as it is declared, or else as a trial shows. It is empty if the model cannot be run, which is reported later.
Shape shape_of(const std::string& tensor, onnx::Model model, const Dataset& data) {
  const auto port = std::ranges::find(model.graph.outputs, tensor, &onnx::Port::name);
  if (port != model.graph.outputs.end() && port->shape && !port->shape->empty() && port->shape->back() > 0) {
    return *port->shape;
  }
  const onnx::Names given = data.names();
  onnx::bind_default_inputs(model, {given.begin(), given.end()});
  const std::optional<onnx::Trial> trial = onnx::trace_trial(model, {tensor}, views_of(data));
  return trial ? trial->output_type(0).shape : Shape();
}

}  // namespace

// Makes an encoder's embedding of a whole text its first output, and the one that the losses read. Returns its width,
// or 0 if the model is no bare encoder of text.
int64_t Network::pool(Objective& objective, const Dataset& data) {
  if (pooling_.empty()) return 0;
  require(pooling_ == "mean" || pooling_ == "first", "--pooling is '{}'; expected mean or first", pooling_);
  std::vector<onnx::Port>& outputs = restored_.graph.outputs;
  std::string tensor = objective.losses.empty() ? "" : objective.losses[0].output;
  if (tensor.empty()) {
    std::ranges::stable_partition(outputs, [](const onnx::Port& port) { return port.name == onnx::kEmbeddingName; });
    tensor = outputs[0].name;
  }
  const Shape shape = shape_of(tensor, restored_, data);
  const bool is_contrastive = std::ranges::count(objective.losses, "contrastive", &Loss::kind) > 0;
  check(
      !is_contrastive || tensor != "logits",
      "'logits' are a head's scores, and no embedding; give the bare encoder, or name its hidden states with --output");
  if (shape.size() != 3) return tensor == onnx::kEmbeddingName && shape.size() == 2 ? shape[1] : 0;

  onnx::Model body = restored_;
  onnx::remove_unneeded_nodes(body.graph, {tensor});
  check(std::ranges::none_of(onnx::find_layer_weights(body), &onnx::LayerWeight::is_head),
        "'{}' comes from a layer that scores each token, so {} is no bare encoder; export it without that head, or "
        "name its hidden states with --output",
        tensor, restored_.label());
  const std::string mask = array_holding(text::Field::kMask, token_fields(restored_.graph));
  onnx::add_pooling(restored_, tensor, shape[2], mask, pooling_ == "first");
  for (Loss& loss : objective.losses) {
    if (loss.output == tensor) loss.output.clear();
  }
  notify(strf("a text's vector is the {} of its tokens' in '{}'", pooling_, tensor));
  return shape[2];
}

// Padding goes at the end, where a causal model cannot see it. Any other model needs a mask.
void Network::check_suits_texts(const data::NamedSamples& arrays) const {
  const text::Sequences::Summary& all = texts_->sequences.summary();
  const std::string ids = array_holding(text::Field::kIds, texts_->fields);
  const std::string mask = array_holding(text::Field::kMask, texts_->fields);
  const bool is_padded = all.sum.length < all.count * texts_->fixed_length.value_or(all.most.length);
  check(all.predicts_tokens || !mask.empty() || !is_padded,
        "{} has no input called attention_mask, so it would read the padding of texts that differ in length; export it "
        "with one",
        model_.label());
  for (size_t i = 0; i < losses_.size() && all.predicts_tokens; ++i) {
    check(
        try_causality(model_, losses_[i].output, arrays, ids, mask, true).value_or(true),
        "{} is not causal, or does not give logits for each token, so it cannot learn to predict the next. To classify "
        "texts, give --text, --target and --new-head",
        model_.label());
  }
}

bool Network::needs_exact_length(const Texts& texts) const {
  constexpr int64_t kShort = 4;
  const int64_t longest = texts.sequences.summary().most.length;
  const auto [entry, is_new] = depends_on_length_.emplace(longest, false);
  if (is_new && !texts.fixed_length && longest > kShort &&
      depends_on_length(model_, tensors_, texts.fields, !texts.sequences.summary().predicts_tokens, kShort, longest)) {
    entry->second = true;
    notify(
        "the model's results depend on the length of its input, so each batch is padded to its own longest sample, "
        "which is slower");
  }
  return entry->second;
}

bool Network::can_pack() const {
  if (can_pack_) return *can_pack_;
  can_pack_ = false;
  const auto is_text = [&](const onnx::Port& port) { return texts_->fields.contains(port.name); };
  if (losses_.empty() || !texts_->sequences.summary().predicts_tokens || !std::ranges::all_of(ports_, is_text) ||
      has_own_loss()) {
    return false;
  }
  const int64_t length =
      texts_->fixed_length.value_or(std::clamp<int64_t>(texts_->sequences.summary().most.needed, 2, 16));
  Batch batch = {.whole_samples = 2, .longest_packed = length};
  for (const onnx::Port& port : ports_) batch.types.push_back({port.dtype.value_or(DType::kI64), {1, length}});
  batch.types.resize(ports_.size() + 3, {DType::kI64, {1, length}});
  batch.types.push_back({DType::kF64, {1}});
  batch.data.resize(batch.types.size());
  try {
    const std::unique_ptr<Workspace> survey = workspace_.trial(options_, {});
    StepGraph step(*survey, batch);
    build(step, training_forms_, scalar(step.builder(), DType::kI64, 0));
    can_pack_ = true;
  } catch (const CannotPack& obstacle) {
    notify(strf("the samples are padded and not packed, which is slower, since {}", obstacle.what()));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a padded batch shows whether the model runs at all
  }
  return *can_pack_;
}

void Network::keep_reference() const {
  State& state = workspace_.state();
  for (const Weight& weight : weights_) {
    if (can_change(weight)) state[weight.reference_key()] = state.at(weight.key()).clone();
  }
}

}  // namespace gradloom
