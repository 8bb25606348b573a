#include "ops/softmax.h"

#include "ops/constant.h"
#include "ops/control.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/reduce.h"

namespace gradloom {
namespace {

Types infer_softmax(const Signature& n) {
  check(is_float(n[0].dtype) && n[0].rank() > 0, "expected floats with at least one axis");
  return {n[0]};
}

Value row_sums(Value x) { return spread_last(reduce_sum(x, {-1}), x); }

// The shift keeps exp from overflowing, and has no effect on the result or its gradient.
Value shifted(Value x) { return x - spread_last(stop_gradient(reduce_max(x, {-1})), x); }

Type losses_type(const Signature& n) {
  check(is_float(n[0].dtype) && n[0].rank() == 2, "the logits should be a matrix of floats");
  check(n[1] == Type{DType::kI64, {n[0].shape[0]}}, "expected an i64 label for each row");
  n.attributes[attr::kIgnoreIndex];
  const int64_t classes = class_count(n[0], n.attributes);
  check(classes == n[0].shape[1] || (classes > 0 && classes < n[0].shape[1]), "it cannot have {} classes", classes);
  return {n[0].dtype, n[1].shape};
}

Value is_ignored(Value labels, const Attributes& attributes) {
  return equal(labels, constant(labels.builder(), from_ints({DType::kI64, {}}, {attributes[attr::kIgnoreIndex]})));
}

// Unlike an index, a negative label does not count from the end. It is moved out of range, so that it fails.
Value checked_labels(Value labels, Value ignored, int64_t classes) {
  return checked_indices(select(ignored, 0, select(labels < 0, labels - static_cast<double>(classes), labels)),
                         classes);
}

Values decompose_cross_entropy(const Values& operands, const Attributes& attributes) {
  const Value logits = slice(operands[0], 1, 0, class_count(operands[0].type(), attributes));
  const Value ignored = is_ignored(operands[1], attributes);
  const Value labels = unsqueeze(checked_labels(operands[1], ignored, logits.dim(1)), {1});
  return {select(ignored, 0, -squeeze(gather_along(log_softmax(logits), labels, 1), {1}))};
}

Values decompose_cross_entropy_grad(const Values& operands, const Attributes& attributes) {
  const Value logits = slice(operands[0], 1, 0, class_count(operands[0].type(), attributes));
  const Value ignored = is_ignored(operands[1], attributes);
  const Value labels = spread_last(checked_labels(operands[1], ignored, logits.dim(1)), logits);
  const Value one_hot = convert(equal(coordinates(logits.builder(), logits.shape(), 1), labels), logits.dtype());
  const Value gradient =
      select(spread_last(ignored, logits), 0, (softmax(logits) - one_hot) * spread_last(operands[2], logits));
  return {gradient.shape() == operands[0].shape() ? gradient : pad(gradient, 1, 0, operands[0].dim(1) - logits.dim(1))};
}

Value over_axis(const Op& op, Value x, int64_t axis) {
  return move_axis(x.builder().add(op, {move_axis(x, axis, -1)}), -1, axis);
}

AxisLoops cross_entropy_loops(const NodeSlots& n) {
  const Ints classes = n.is(op::kCrossEntropy) ? Ints{1, AxisLoop::kWhole, AxisLoop::kWhole}
                                               : Ints{1, AxisLoop::kWhole, AxisLoop::kWhole, 1};
  if (n.attributes.has(attr::kClasses)) return {n.everywhere(0)};
  return {n.everywhere(0), {.axes = classes, .is_one_run = true}};
}

}  // namespace

const Op op::kSoftmax = {
    .name = "softmax",
    .operands = {1},
    .infer = infer_softmax,
    .gradient = [](const Backward& n) -> Values { return {softmax_gradient(n.y, n.dy)}; },
    .decompose = [](const Values& x, const Attributes&) -> Values {
      const Value powers = exp(shifted(x[0]));
      return {powers / row_sums(powers)};
    },
    .axes = kEachRow,
};

const Op op::kLogSoftmax = {
    .name = "log_softmax",
    .operands = {1},
    .infer = infer_softmax,
    .gradient = [](const Backward& n) -> Values { return {n.dy - exp(n.y) * row_sums(n.dy)}; },
    .decompose = [](const Values& x, const Attributes&) -> Values {
      const Value logits = shifted(x[0]);
      // The 1 that the greatest adds to the sum would swallow a small remainder, so it is left out.
      const Value is_greatest = equal(logits, 0);
      const Value ties = row_sums(convert(is_greatest, logits.dtype())) - 1;
      const Value beyond_one = expm1(logits);
      return {logits - log1p(ties + row_sums(select(is_greatest, beyond_one, exp(logits))))};
    },
    .axes = kEachRow,
};

const Op op::kCrossEntropy = {
    .name = "cross_entropy",
    .operands = {2},
    .infer = [](const Signature& n) -> Types { return {losses_type(n)}; },
    .gradient = [](const Backward& n) -> Values {
      return {n.dy.builder().add(op::kCrossEntropyGrad, {n[0], n[1], n.dy}, n.attributes)};
    },
    .decompose = decompose_cross_entropy,
    .axes = {cross_entropy_loops},
};

const Op op::kCrossEntropyGrad = {
    .name = "cross_entropy_grad",
    .operands = {3},
    .infer = [](const Signature& n) -> Types {
      check(n[2] == losses_type(n), "expected a gradient for each row's loss");
      return {n[0]};
    },
    .decompose = decompose_cross_entropy_grad,
    .axes = {cross_entropy_loops},
};

Value softmax(Value x, int64_t axis) { return over_axis(op::kSoftmax, x, axis); }
Value log_softmax(Value x, int64_t axis) { return over_axis(op::kLogSoftmax, x, axis); }
Value softmax_gradient(Value y, Value dy) { return y * (dy - row_sums(dy * y)); }

int64_t class_count(const Type& logits, const Attributes& attributes) {
  return attributes.has(attr::kClasses) ? attributes[attr::kClasses] : logits.shape[1];
}

Value cross_entropy(Value logits, Value labels, int64_t ignore_index) {
  const Values rows = {reshape(logits, {labels.size(), logits.dim(-1)}),
                       reshape(convert(labels, DType::kI64), {labels.size()})};
  return reshape(logits.builder().add(op::kCrossEntropy, rows, {{attr::kIgnoreIndex, ignore_index}}), labels.shape());
}

}  // namespace gradloom
