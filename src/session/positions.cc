#include "session/positions.h"

#include "onnx/evidence/exporter.h"
#include "ops/ops.h"
#include "session/influence.h"

namespace gradloom {
namespace {

using data::Samples;
using onnx::Evidence;
using onnx::Strength;

// Labels are compared with the inputs in this many samples, spread over the data.
constexpr int64_t kComparedSamples = 256;

std::vector<double> some_rows(const Samples& array) {
  Ints samples;
  for (int64_t i = 0; i < array.count(); i += ceil_div(array.count(), kComparedSamples)) samples.push_back(i);
  std::vector<double> values(samples.size() * array.sample_size());
  array.read(samples, data::kPlain, DType::kF64, values.data());
  return values;
}

bool is_binary(const std::vector<double>& values) {
  return std::ranges::all_of(values, [](double value) { return value == 0 || value == 1; });
}

class Finder {
 public:
  Finder(const onnx::Model& model, const Loss& loss, const data::NamedSamples& arrays, onnx::Inquiry& inquiry)
      : model_(model),
        loss_(loss),
        arrays_(arrays),
        inquiry_(inquiry),
        target_(arrays.at(loss.target)),
        length_(target_.shape()[1]) {
    const std::set<std::string> needed = onnx::needed_names(model.graph, {loss.output});
    for (const auto& [name, array] : arrays) {
      if (name == loss.target || array.shape().size() < 2 ||
          sublist(array.shape(), 0, 2) != sublist(target_.shape(), 0, 2) || array.is_decoded())
        continue;
      const bool is_input = needed.contains(name) && onnx::has(onnx::names_of(model.graph.inputs), name);
      if (array.shape().size() == 2) rows_[name] = some_rows(array);
      if (is_input) sequences_.push_back(name);
    }
    const bool has_labels = (loss.kind == "cross-entropy" || loss.kind == "nll") && target_.shape().size() == 2 &&
                            !is_float(target_.dtype());
    if (has_labels && !rows_.empty()) labels_ = some_rows(target_);
  }

  Positions run(int64_t output_rank) {
    Positions positions;
    for (const auto& [name, values] : rows_) {
      if (!is_binary(values) || !positions.mask.empty()) continue;
      if (const std::optional<bool> pads_with_zero = settle_mask(name, !labels_.empty() || output_rank > 2))
        positions = {name, *pads_with_zero};
    }
    if (!loss_.padding_mask.empty() && loss_.padding_mask != "none") positions = {loss_.padding_mask};
    positions.shifts_labels = loss_.shift_labels.value_or(false);
    for (const std::string& name : sequences_) {
      if (labels_.empty() || !rows_.contains(name) || is_binary(rows_.at(name))) continue;
      const bool are_next = repeats(name, 1, positions);
      positions.labels_are_next |=
          are_next && std::ranges::count(labels_, loss_.ignore_index) <= std::ssize(labels_) / length_;
      if (!are_next && repeats(name, 0, positions)) positions.shifts_labels = settle_shift(name, positions);
    }
    return positions;
  }

 private:
  // Whether each label that counts is the input's token so many positions later.
  bool repeats(const std::string& input, int64_t offset, const Positions& positions) const {
    const std::vector<double>& tokens = rows_.at(input);
    const std::vector<double>* mask = rows_.contains(positions.mask) ? &rows_.at(positions.mask) : nullptr;
    int64_t compared = 0;
    for (int64_t i = 0; i < std::ssize(labels_); ++i) {
      if (labels_[i] == static_cast<double>(loss_.ignore_index) || i % length_ + offset >= length_) continue;
      if (mask != nullptr && ((*mask)[i + offset] == 0) == positions.pads_with_zero) continue;
      if (labels_[i] != tokens[i + offset]) return false;
      ++compared;
    }
    return compared > 0;
  }

  bool ignores_where(const std::string& mask, double padding) const {
    const std::vector<double>& values = rows_.at(mask);
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] == padding && (labels_.empty() || labels_[i] != static_cast<double>(loss_.ignore_index)))
        return false;
    }
    return true;
  }

  // Whether an array of zeros and ones pads with its zeros or with its ones. None if it shows no padding.
  std::optional<bool> settle_mask(const std::string& name, bool is_by_position) {
    enum Meaning : int64_t { kNothing, kPadsWithZero, kPadsWithOne };
    const bool is_decoded = onnx::has(onnx::names_of(model_.graph.inputs), "decoder_input_ids");
    const bool is_input = onnx::has(sequences_, name);
    const bool is_named = onnx::has_part(name, {"mask", "Mask"});
    Evidence<int64_t> evidence;
    if (is_input && is_by_position && name.ends_with("attention_mask") &&
        arrays_.contains(is_decoded ? "decoder_input_ids" : "input_ids")) {
      const bool is_own = name == (is_decoded ? "decoder_attention_mask" : "attention_mask");
      evidence.add(Strength::kProof, is_own ? kPadsWithZero : kNothing,
                   "as in every model of the transformers library");
    } else if (name == "token_type_ids" || (!is_input && !is_named)) {
      evidence.add(Strength::kProof, kNothing, "it is no mask");
    } else if (const std::optional<Hiding> hiding =
                   is_input ? try_mask(model_, loss_.output, arrays_, name, sequences_) : std::nullopt) {
      evidence.add(Strength::kProof,
                   *hiding == Hiding::kNothing ? kNothing
                   : *hiding == Hiding::kZeros ? kPadsWithZero
                                               : kPadsWithOne,
                   "by trial");
    } else if (!is_named || ignores_where(name, 0)) {
      evidence.add(Strength::kProof, kNothing, "it would leave out no label");
    }
    const std::optional<int64_t> option =
        loss_.padding_mask.empty() ? std::nullopt
                                   : std::optional<int64_t>(loss_.padding_mask == name ? kPadsWithZero : kNothing);
    const std::optional<onnx::Fact<int64_t>> fact = inquiry_.settle({"padding", name}, evidence, option);
    if (!fact) {
      inquiry_.ask({strf("Do the positions where '{}' is 0 count in the loss on '{}'? It is named as a mask, but the "
                         "model does not show that it is one.",
                         name, loss_.target),
                    {name, loss_.target},
                    {onnx::spell_option("--padding-mask", name), "--padding-mask none"}});
    }
    return fact && fact->value != kNothing ? std::optional(fact->value == kPadsWithZero) : std::nullopt;
  }

  bool settle_shift(const std::string& input, const Positions& positions) {
    Evidence<bool> evidence;
    if (const std::optional<bool> causal =
            try_causality(model_, loss_.output, arrays_, input, positions.mask, positions.pads_with_zero)) {
      evidence.add(Strength::kProof, *causal, "by trial");
    }
    const std::optional<onnx::Fact<bool>> fact = inquiry_.settle({"shift", loss_.target}, evidence, loss_.shift_labels);
    if (!fact) {
      inquiry_.ask({strf("Is each position to predict the next token, or its own? '{}' repeats '{}', and the model "
                         "does not show whether it is causal.",
                         loss_.target, input),
                    {loss_.target, input},
                    {"--shift-labels", "--no-shift-labels"}});
    } else if (fact->value && !loss_.shift_labels) {
      inquiry_.notify(strf("'{}' repeats '{}' and the model is causal, so each position predicts the next label",
                           loss_.target, input));
    }
    return fact && fact->value;
  }

  const onnx::Model& model_;
  const Loss& loss_;
  const data::NamedSamples& arrays_;
  onnx::Inquiry& inquiry_;
  const Samples& target_;
  int64_t length_;
  onnx::Names sequences_;                            // the inputs that have the target's positions
  std::map<std::string, std::vector<double>> rows_;  // of the arrays that have one number for each of those
  std::vector<double> labels_;                       // empty unless the target holds labels
};

}  // namespace

std::pair<Value, Value> Positions::apply(Value target, Value mask_values, int64_t ignore_index) const {
  if (!mask_values && !shifts_labels) return {target, {}};
  check(target.rank() >= 2 && (!mask_values || mask_values.shape() == sublist(target.shape(), 0, 2)),
        "the target is {}; expected it to have the samples and positions of '{}'", target.type(),
        mask_values ? mask : "the input");
  const int64_t length = target.dim(1);
  const auto next = [&](Value x, double last) { return pad(slice(x, 1, 1, length), 1, 0, 1, last); };
  Value counted = mask_values ? equal(convert(mask_values, DType::kF32), 0) : Value();
  if (counted && pads_with_zero) counted = ~counted;
  if (counted && shifts_labels) counted = next(counted, 0);
  if (counted && labels_are_next && !shifts_labels) counted = counted & next(counted, 1);
  return {shifts_labels ? next(convert(target, DType::kI64), static_cast<double>(ignore_index)) : target, counted};
}

Positions find_positions(const onnx::Model& model, const Loss& loss, int64_t output_rank,
                         const data::NamedSamples& arrays, onnx::Inquiry& inquiry) {
  const auto target = arrays.find(loss.target);
  const bool has_positions = target != arrays.end() && target->second.shape().size() >= 2 &&
                             target->second.shape()[1] > 1 && target->second.size() > 0 && !target->second.is_decoded();
  if (has_positions && loss.kind != "dot" && loss.kind != "dice")
    return Finder(model, loss, arrays, inquiry).run(output_rank);
  return {.mask = loss.padding_mask == "none" ? "" : loss.padding_mask,
          .shifts_labels = loss.shift_labels.value_or(false)};
}

}  // namespace gradloom
