#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

// With the classes last.
Value scores_of(const Context& n) {
  check(is_float(n[0].dtype()) && n[0].rank() >= 2, "expected floats of [batch, classes, ...], found {}", n[0].type());
  check(is_integer(n[1].dtype()) && n[1].shape() == without(n[0].shape(), {1}), "the labels {} do not fit {}",
        n[1].type(), n[0].type());
  return move_axis(at_least_f32(n[0]), 1, -1);
}

int64_t ignore_index(const Context& n) { return n.integer("ignore_index", std::numeric_limits<int64_t>::min()); }

struct Labels {
  Value is_ignored;
  Value classes;  // 0 where ignored
};

Labels labels_of(const Context& n) {
  const Value labels = convert(n[1], DType::kI64);
  const Value is_ignored = equal(labels, n.constant(from_ints({DType::kI64, {}}, {ignore_index(n)})));
  // Unlike an index, a negative label does not count from the end. It is moved out of range, so that it fails.
  return {is_ignored, select(is_ignored, 0, select(labels < 0, labels - static_cast<double>(n[0].dim(1)), labels))};
}

// Weighs each label's loss by its class, and reduces.
Value total(const Context& n, Value losses, const Labels& labels) {
  Value weights = convert(~labels.is_ignored, losses.dtype());
  if (n.has(2)) {
    check(n[2].shape() == Shape{n[0].dim(1)}, "the weights {} do not fit {} classes", n[2].type(), n[0].dim(1));
    weights = select(labels.is_ignored, 0, gather(at_least_f32(n[2]), labels.classes, 0));
    losses = losses * weights;
  }
  const std::string reduction = n.text("reduction", "mean");
  if (reduction == "none") return losses;
  if (reduction == "sum") return sum_all(losses);
  check(reduction == "mean", "its reduction is '{}', expected none, sum or mean", reduction);
  // A batch in which every label is ignored has the loss 0.
  const Value weight = sum_all(weights);
  return sum_all(losses) / select(equal(weight, 0), 1, weight);
}

Results negative_log_likelihood(Context& n) {
  const Value scores = scores_of(n);
  const Labels labels = labels_of(n);
  const Ints last = {scores.rank() - 1};
  const Value chosen = squeeze(gather_along(scores, unsqueeze(labels.classes, last), last[0]), last);
  return convert(total(n, select(labels.is_ignored, 0, -chosen), labels), n[0].dtype());
}

Results softmax_cross_entropy(Context& n) {
  const Value scores = scores_of(n);
  const Value losses = cross_entropy(scores, n[1], ignore_index(n));
  return {convert(total(n, losses, labels_of(n)), n[0].dtype()), log_softmax(n[0], 1)};
}

}  // namespace

Operators loss_operators() {
  return {{"NegativeLogLikelihoodLoss", negative_log_likelihood, {2}},
          {"SoftmaxCrossEntropyLoss", softmax_cross_entropy, {2}}};
}

}  // namespace gradloom::onnx
