#include "training/classification.h"

#include <numeric>

#include "ops/ops.h"
#include "training/segmentation.h"

namespace gradloom {

namespace {

bool has_soft_labels(const Type& output, const Type& target) {
  return is_float(target.dtype) && target.shape == output.shape;
}

bool fits(const Type& output, const Type& target, int64_t axis) {
  const Shape rows = without(output.shape, {axis});
  return output.shape[axis] > 1 &&
         (has_soft_labels(output, target) || rows == Shape{target.size()} || squeezed(rows) == squeezed(target.shape));
}

}  // namespace

Classes classes_of(const Loss& loss, Value output, Value target, int64_t samples) {
  const int64_t rank = output.rank();
  Ints axes = rank == 1 && output.dim(0) == samples ? Ints() : fitting_class_axes(output.type(), target.type());
  if (const std::optional<int64_t> axis = loss.class_axis) {
    check(*axis >= -rank && *axis < rank, "the class axis {} is out of range for the output {}", *axis, output.type());
    axes = {*axis < 0 ? *axis + rank : *axis};
  }
  require(axes.size() < 2,
          "the target {} fits the axes {} of the output {}; say which counts the classes with --class-axis",
          target.type(), join(axes, " and "), output.type());
  if (!axes.empty() && fits(output.type(), target.type(), axes[0])) {
    const Value scores = move_axis(output, axes[0], -1);
    if (has_soft_labels(output.type(), target.type()))
      return {scores, {}, move_axis(convert(target, scores.dtype()), axes[0], -1)};
    return {scores, reshape(convert(target, DType::kI64), without(output.shape(), axes)), {}};
  }
  check(is_float(target.dtype()) || target.shape() != output.shape() || rank < 2 || output.size() == samples,
        "the target is {}, shaped like the output; if it is one-hot, save it as floats, or as labels with argmax",
        target.type());
  fail(
      "the target is {}, but the output is {}; {} needs two classes or more, and a label for each row of them, or "
      "floats shaped like the output. For one logit use bce",
      target.type(), output.type(), loss.kind);
}

Value is_labelled(Value labels, int64_t ignore_index) {
  return ~equal(labels, constant(labels.builder(), from_ints({DType::kI64, {}}, {ignore_index})));
}

namespace {

Value score_of(Value scores, Value labels) {
  const int64_t last = scores.rank() - 1;
  return squeeze(gather_along(scores, unsqueeze(labels, {last}), last), {last});
}

}  // namespace

// In one pass, and with no sorting.
void count_hits(Value scores, Value labels, Value is_valid, int64_t top_k, LossTerms& terms) {
  const int64_t classes = scores.dim(-1);
  const Value own = spread_last(score_of(scores, labels), scores);
  const Value index = convert(positions(scores.builder(), {classes}), DType::kF32);
  const Value is_earlier = index < spread_last(convert(labels, DType::kF32), scores);
  const Value is_lower = scores < own;
  const Value is_equal = equal(scores, own);
  const Value behind = reduce_sum(convert(is_lower | (is_equal & ~is_earlier), DType::kF32), {-1});
  const auto among = [&](int64_t k) { return count_true((behind > static_cast<double>(classes - k)) & is_valid); };
  terms.correct = among(1);
  terms.predictions = count_true(is_valid);
  if (top_k < classes) terms.among_top = among(top_k);
  count_overlaps(arg_max(scores, -1), labels, is_valid, classes, terms);
}

namespace {

class Classification {
 public:
  Classification(const Loss& loss, Value scores)
      : loss_(loss), scores_(scores), classes_(static_cast<double>(scores.dim(-1))) {
    if (loss.class_weights.empty()) return;
    check(std::ssize(loss.class_weights) == scores.dim(-1), "--class-weights has {} numbers, but there are {} classes",
          loss.class_weights.size(), scores.dim(-1));
    weights_ = constant(scores.builder(), from_doubles({scores.dtype(), {scores.dim(-1)}}, loss.class_weights));
  }

  // As in PyTorch, the mean is over the rows, whatever the class weights.
  LossTerms of_probabilities(Value probabilities, Value counted, int64_t top_k) const {
    const Value smoothed = probabilities * (1 - loss_.label_smoothing) + loss_.label_smoothing / classes_;
    const Value log_probabilities = has_logits() ? log_softmax(scores_) : scores_;
    LossTerms terms = mean_of(-weighted_sum(smoothed * log_probabilities), counted);
    const Value labels = arg_max(probabilities, -1);
    count_hits(scores_, labels, counted ? reshape(counted, labels.shape()) : labels >= 0, top_k, terms);
    return terms;
  }

  LossTerms of_labels(Value given, Value counted, int64_t top_k) const {
    if (counted) {
      const Value ignored = constant(given.builder(), from_ints({DType::kI64, {}}, {loss_.ignore_index}));
      given = select(reshape(counted, given.shape()), given, ignored);
    }
    const Value is_valid = is_labelled(given, loss_.ignore_index);
    const Value labels = select(is_valid, given, 0);
    const Value own = score_of(scores_, labels);
    const Value surprise = has_logits() ? cross_entropy(scores_, given, loss_.ignore_index) : select(is_valid, -own, 0);
    const Value weight = weights_ ? select(is_valid, gather(weights_, labels, 0), 0) : Value();
    Value losses = weight ? surprise * weight : surprise;
    if (const double smoothing = loss_.label_smoothing; smoothing > 0) {
      const Value even = select(is_valid, against_even_shares(surprise, own), 0);
      losses = losses * (1 - smoothing) + even * smoothing;
    }
    LossTerms terms = {.total = sum_all(losses), .classes = scores_.dim(-1)};
    terms.count = weight ? sum_all(convert(weight, DType::kF64)) : convert(count_true(is_valid), DType::kF64);
    count_hits(scores_, labels, is_valid, top_k, terms);
    if (labels.rank() == 2) terms.surprise = sum_all(surprise);
    return terms;
  }

 private:
  bool has_logits() const { return loss_.kind == "cross-entropy"; }
  Value weighted_sum(Value x) const { return reduce_sum(weights_ ? x * weights_ : x, {-1}); }

  // The weighted mean of -log p over the classes. Since -log p = surprise + own - score, no log-probability is stored.
  Value against_even_shares(Value surprise, Value own) const {
    const std::vector<double>& weights = loss_.class_weights;
    const double total = weights_ ? std::accumulate(weights.begin(), weights.end(), 0.0) : classes_;
    const Value mean_score = weighted_sum(scores_) / classes_;
    return has_logits() ? (surprise + own) * (total / classes_) - mean_score : -mean_score;
  }

  const Loss& loss_;
  Value scores_;
  double classes_;
  Value weights_;  // empty if all are 1
};

}  // namespace

Ints fitting_class_axes(const Type& output, const Type& target) {
  Ints axes = iota(output.rank() > 1 ? 1 : 0, output.rank());
  std::erase_if(axes, [&](int64_t axis) { return !fits(output, target, axis); });
  return axes;
}

LossTerms add_classification(const Loss& loss, Value output, Value target, const LossContext& context) {
  const auto [scores, labels, probabilities] = classes_of(loss, output, target, context.samples);
  const Classification classification(loss, scores);
  return labels ? classification.of_labels(labels, context.counted, context.top_k)
                : classification.of_probabilities(probabilities, context.counted, context.top_k);
}

}  // namespace gradloom
