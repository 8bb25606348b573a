#include "network/positions.h"

#include "network/influence.h"
#include "ops/ops.h"

namespace gradloom {
namespace {

using data::Samples;

bool takes_classes(const Loss& loss) { return loss.kind == "cross-entropy" || loss.kind == "nll"; }

// The token ids in some_rows(), which may be stored one-hot. Empty if the array holds anything else.
std::vector<double> tokens_in(const Samples& array) {
  // A one-hot array is for a small vocabulary, and a larger one is not worth reading.
  constexpr int64_t kLargestOneHot = 1 << 17;
  const Shape& shape = array.shape();
  if (shape.size() == 2) return some_rows(array);
  if (shape.size() != 3 || shape[2] < 3 || array.sample_size() > kLargestOneHot) return {};
  const std::vector<double> values = some_rows(array);
  std::vector<double> tokens;
  for (auto row = values.begin(); row != values.end(); row += shape[2]) {
    if (std::count(row, row + shape[2], 0) < shape[2] - 1) return {};
    tokens.push_back(static_cast<double>(std::max_element(row, row + shape[2]) - row));
  }
  return tokens;
}

// The shares of the labels that count which are the input's token at their own position, and at the next.
struct Repeats {
  double own = 0;
  double next = 0;
};

Repeats repeats_of(const Loss& loss, const data::NamedSamples& arrays, const std::string& input,
                   const Padding& padding) {
  const std::vector<double> tokens = tokens_in(arrays.at(input));
  const bool are_flags = std::ranges::all_of(tokens, [](double token) { return token == 0 || token == 1; });
  const std::vector<double> labels = are_flags ? std::vector<double>() : tokens_in(arrays.at(loss.target));
  if (labels.empty() || labels.size() != tokens.size()) return {};
  const int64_t length = arrays.at(input).shape()[1];
  const Flags counted =
      padding.mask.empty() ? Flags(labels.size(), true) : padding.counted_in(arrays.at(padding.mask), length);
  const auto share = [&](int64_t offset) {
    double compared = 0;
    double equal = 0;
    for (int64_t i = 0; i < std::ssize(labels); ++i) {
      if (labels[i] == static_cast<double>(loss.ignore_index) || i % length + offset >= length || !counted[i + offset])
        continue;
      ++compared;
      equal += labels[i] == tokens[i + offset] ? 1 : 0;
    }
    return equal / std::max(compared, 1.0);
  };
  return {share(0), share(1)};
}

bool settle_shift(const Sequences& s, const Positions& positions, bool is_exact, onnx::Inquiry& inquiry) {
  const Loss& loss = s.loss;
  const std::string& input = positions.tokens;
  const std::optional<bool> causal =
      try_causality(s.model, loss.output, s.arrays, input, positions.padding.mask, positions.padding.is_zero);
  onnx::Evidence<bool> evidence;
  if (causal && (is_exact || !*causal)) evidence.add(onnx::Strength::kProof, *causal, "by trial");
  const std::optional<onnx::Fact<bool>> fact = inquiry.settle({"shift", loss.target}, evidence, loss.shift_labels);
  if (!fact) {
    inquiry.ask({strf("Is each position to predict the next token, or its own? '{}' repeats {}'{}', and the model {}.",
                      loss.target, is_exact ? "" : "most of ", input,
                      causal ? "is causal" : "does not show whether it is causal"),
                 {loss.target, input},
                 {"--shift-labels", "--no-shift-labels"}});
  } else if (fact->value && !loss.shift_labels) {
    inquiry.notify(strf("'{}' repeats '{}' and the model is causal, so each position predicts the next label",
                        loss.target, input));
  }
  return fact && fact->value;
}

void find_shift(const Sequences& s, Positions& positions, onnx::Inquiry& inquiry) {
  constexpr double kMost = 0.7;
  for (const std::string& input : s.aligned_inputs()) {
    const Repeats repeats = repeats_of(s.loss, s.arrays, input, positions.padding);
    if (repeats.next < 1 && (repeats.own < kMost || repeats.own <= repeats.next)) continue;
    positions.tokens = input;
    if (repeats.next == 1) {
      const std::vector<double> labels = tokens_in(s.target());
      positions.labels_are_next = std::ranges::count(labels, s.loss.ignore_index) <= std::ssize(labels) / s.length();
    } else {
      positions.shifts_labels = settle_shift(s, positions, repeats.own == 1, inquiry);
    }
    return;
  }
}

// Axis 1, unless the classes are there, or only the last axis is as long as a mask.
int64_t position_axis(const Loss& loss, const data::NamedSamples& arrays) {
  const Shape& target = arrays.at(loss.target).shape();
  if (target.size() != 3 || loss.kind == "cosine") return 1;
  if (takes_classes(loss)) return loss.class_axis == 1 && is_float(arrays.at(loss.target).dtype()) ? 2 : 1;
  const auto has_rows_of = [&](int64_t length) {
    return std::ranges::any_of(arrays, [&](const auto& entry) { return entry.second.sample_size() == length; });
  };
  return !has_rows_of(target[1]) && has_rows_of(target[2]) ? 2 : 1;
}

Value counted_by(const Padding& padding, Value mask, int64_t samples, int64_t length) {
  check(mask.rank() > 0 && mask.dim(0) == samples &&
            (mask.rank() == 1 || mask.size() / std::max<int64_t>(samples, 1) % length == 0),
        "'{}' is {}; expected it to have the target's {} samples and {} positions", padding.mask, mask.type(), samples,
        length);
  if (mask.rank() == 1) {
    const Value positions = constant(mask.builder(), from_ints({DType::kI64, {length}}, iota(0, length)));
    return broadcast(positions, {samples, length}, {0}) < broadcast(convert(mask, DType::kI64), {samples, length}, {1});
  }
  const Value is_zero = equal(convert(mask, DType::kF32), 0);
  const Value is_seen = padding.is_zero ? ~is_zero : is_zero;
  if (mask.size() == samples * length) return reshape(is_seen, {samples, length});
  return reduce_max(reshape(convert(is_seen, DType::kF32), {samples, mask.size() / samples / length, length}), {1}) > 0;
}

}  // namespace

std::pair<Value, Value> Positions::apply(const Loss& loss, Value target, Value mask) const {
  if (!mask && !shifts_labels) return {target, {}};
  check(target.rank() > axis, "the target is {}; expected it to have samples and positions", target.type());
  const int64_t samples = target.dim(0);
  const int64_t length = target.dim(axis);
  const auto next = [&](Value x, int64_t along, double last) {
    return pad(slice(x, along, 1, length), along, 0, 1, last);
  };
  const bool has_labels = target.rank() == 2;
  Value counted = mask ? counted_by(padding, mask, samples, length) : Value();
  if (!counted && !has_labels) counted = constant(target.builder(), filled({DType::kBool, {samples, length}}, 1));
  if (counted && shifts_labels) counted = next(counted, 1, 0);
  if (counted && labels_are_next && !shifts_labels) counted = counted & next(counted, 1, 1);
  if (counted && axis == 2 && !takes_classes(loss)) counted = broadcast(counted, target.shape(), {1});
  if (!shifts_labels) return {target, counted};
  return {has_labels ? next(convert(target, DType::kI64), 1, static_cast<double>(loss.ignore_index))
                     : next(target, axis, 0),
          counted};
}

void Positions::check_labels_of(const Loss& loss, const data::NamedSamples& arrays) const {
  if (tokens.empty() || loss.shift_labels || !(shifts_labels || labels_are_next)) return;
  const Repeats repeats = repeats_of(loss, arrays, tokens, padding);
  check(repeats.own == repeats.next || (shifts_labels ? repeats.next : repeats.own) < 1,
        "'{}' holds the {} token of '{}' here, but not in the data that came first; prepare all the data in one way",
        loss.target, shifts_labels ? "next" : "own", tokens);
}

Positions find_positions(const onnx::Model& model, const Loss& loss, int64_t output_rank,
                         const data::NamedSamples& arrays, const onnx::Names& whole, onnx::Inquiry& inquiry) {
  Positions positions = {.padding = {loss.padding_mask == "none" ? "" : loss.padding_mask},
                         .shifts_labels = loss.shift_labels.value_or(false)};
  const auto found = arrays.find(loss.target);
  if (found == arrays.end() || loss.kind == "dot" || loss.kind == "dice") return positions;
  const Samples& target = found->second;
  if (target.shape().size() < 2 || target.size() == 0 || target.is_decoded()) return positions;
  positions.axis = position_axis(loss, arrays);
  const bool has_labels = takes_classes(loss) && target.shape().size() == 2 && !is_float(target.dtype());
  const bool has_only_classes = takes_classes(loss) && output_rank == 2 && is_float(target.dtype());
  if (target.shape()[positions.axis] == 1 || has_only_classes) return positions;

  Sequences sequences = {model, loss, arrays, whole, positions.axis, {}, has_labels || output_rank > 2};
  const std::set<std::string> needed = onnx::needed_names(model.graph, {loss.output});
  for (const std::string& name : onnx::names_of(model.graph.inputs)) {
    if (needed.contains(name) && arrays.contains(name) && name != loss.target) sequences.inputs.push_back(name);
  }
  if (const Padding padding = find_padding(sequences, inquiry); !padding.mask.empty()) positions.padding = padding;
  if (takes_classes(loss) && positions.axis == 1) find_shift(sequences, positions, inquiry);
  return positions;
}

}  // namespace gradloom
