// Fitting a data set to a network.
#include "dataset/dataset_access.h"
#include "dataset/texts.h"
#include "network/network.h"
#include "onnx/edit/default_inputs.h"
#include "onnx/evidence/missing_values.h"

namespace gradloom {

using onnx::has;
using onnx::Port;

Feed Network::feed(const Dataset& data, bool is_whole) const {
  collect_questions(data);
  stop_at_questions();
  check_read_alike(data, model_);
  const std::shared_ptr<const Texts>& texts = DatasetAccess::content_of(data).texts;
  const auto form_of = [](const Texts* own) {
    return own != nullptr ? std::pair(own->fields, own->sequences.summary().group)
                          : std::pair(decltype(own->fields)(), int64_t{0});
  };
  check(form_of(texts.get()) == form_of(texts_.get()),
        "it has another form than the training data; give both as text of the same kind, or both as arrays");
  const data::NamedSamples arrays = arranged(data);
  data::NamedSamples numbered = arrays;
  for (const auto& [name, own] : labels_) {
    const bool is_numbered = name == "target" && !data.classes().empty();
    if (!own.known.empty() && arrays.contains(name) && !is_numbered) {
      numbered.at(name) = number_labels(name, arrays.at(name), own.known, own.ignored);
    }
  }
  Feed feed(ports_, ports_with_samples(), numbered, is_whole, texts);
  for (const auto& [name, array] : arrays) {
    check(has(onnx::names_of(model_.graph.inputs), name) || !onnx::takes(restored_.graph, name),
          "it has the array '{}', which the training data lacks; give it in both or in neither", name);
    const bool is_known =
        name == "target" || name == Texts::kNumbers || has(onnx::names_of(chain(ports_, model_.graph.inputs)), name);
    if (!is_known) notify(strf("the array '{}' is not used: the model has no such input", name));
  }
  if (losses_.empty() && !loss_model_) return feed;
  // A run with a loss scale skips such a batch, and the other commands soon show whether it matters.
  const bool allows_nan = !is_training_ || is_whole || options_.loss_scale || options_.precision == Precision::kFp16;
  for (size_t i = 0; i < ports_.size(); ++i) {
    const std::string found = check_finite(ports_[i].name, feed.array(i), true);
    if (found.empty() || handles_missing(ports_[i].name)) continue;
    notify(check_finite(ports_[i].name, feed.array(i), allows_nan));
  }
  return feed;
}

// Fewer names than outputs do not say which outputs they are, though --classes may give them the first ones to learn.
void Network::check_class_names(const Dataset& data, const Type& scores, const Loss& loss) const {
  using enum DatasetAccess::Content::Numbering;
  const auto numbering = DatasetAccess::content_of(data).numbering;
  if (numbering == kModel || (numbering == kOption && is_training_) || precedent_ || scores.rank() == 0) return;
  const int64_t width = element_count(sublist(scores.shape, 1));
  const int64_t outputs = loss.kind == "bce" ? 2 : width;
  const std::vector<std::string>& names = data.classes();
  if (names.empty() || std::ssize(names) >= outputs) return;
  Question question = {strf("Which of the model's {} classes {} {}? The model does not name its own.", outputs,
                            names.size() == 1 ? "is" : "are", data::list_some(names)),
                       {},
                       {strf("--classes and all {} names, in the model's order", outputs)}};
  if (is_training_) question.options.emplace_back("--new-head");
  inquiry_->ask(question);
}

// NaN stands for a missing value only if everything that reads the array deals with it.
bool Network::handles_missing(const std::string& array) const {
  const auto is_target = [&](const Loss& loss) { return needs_target(loss) && loss.target == array; };
  if (std::ranges::any_of(losses_, is_target)) return false;
  onnx::Names trained;
  for (const Weight& weight : weights_) {
    if (weight.is_trainable) trained.push_back(weight.name);
  }
  const auto is_safe_in = [&](const onnx::GraphDef& graph, const onnx::Names& wanted, const onnx::Names& learnt) {
    return !onnx::needed_names(graph, wanted).contains(array) || onnx::handles_missing(graph, array, wanted, learnt);
  };
  return is_safe_in(model_.graph, tensors_, trained) &&
         (!loss_model_ || is_safe_in(loss_model_->graph, {loss_model_->graph.outputs[0].name}, tensors_));
}

Network::Range Network::range_of(const std::string& array) const {
  for (size_t i = 0; i < losses_.size(); ++i) {
    const Loss& loss = losses_[i];
    if (loss.target != array) continue;
    if (classes_[i] > 0) return {classes_[i] - 1, loss.ignore_index, true};
    if (loss.kind == "bce" || loss.kind == "dice") return {1, loss.ignore_index};
  }
  return {};
}

void Network::check_targets(const Feed& feed) const {
  data::NamedSamples arrays;
  for (size_t i = 0; i < ports_.size(); ++i) arrays.emplace(ports_[i].name, feed.array(i));
  for (size_t i = 0; i < losses_.size(); ++i) {
    const Loss& loss = losses_[i];
    if (const Texts* texts = feed.texts(); texts != nullptr && texts->fields.contains(loss.target)) {
      const int64_t greatest = texts->sequences.summary().greatest_id;
      check(classes_[i] == 0 || greatest < classes_[i],
            "the tokenizer gives the id {}, but the model has {} tokens; give the model's own tokenizer", greatest,
            classes_[i]);
      continue;
    }
    positions_[i].check_labels_of(loss, arrays);
    if (classes_[i] > 0) check_labels(loss.target, arrays.at(loss.target), classes_[i], loss.ignore_index);
    if (loss.kind == "bce" || (loss.kind == "dice" && classes_[i] == 0)) {
      check_probabilities(loss.target, arrays.at(loss.target), loss);
    }
  }
}

void Network::inspect_labels(const Feed& feed) const {
  for (const Loss& loss : losses_) {
    if (loss.kind != "cross-entropy" && loss.kind != "nll") continue;
    const auto port = std::ranges::find(ports_, loss.target, &Port::name) - ports_.begin();
    if (holds_only(feed.array(port), loss.ignore_index)) {
      notify(strf("every label in '{}' is the ignored one, so its loss is 0 and gives no gradient", loss.target));
    }
  }
}

}  // namespace gradloom
