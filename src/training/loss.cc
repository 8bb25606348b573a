#include "training/loss.h"

#include <array>

#include "ops/ops.h"

namespace gradloom {
namespace {

struct Operands {
  const Loss& loss;
  Value output;
  Value target;
  int64_t samples;
};

Value count_of(Value like, int64_t count) { return scalar(like.builder(), DType::kF64, static_cast<double>(count)); }
Value count_true(Value flags) { return sum_all(convert(flags, DType::kI64)); }
LossTerms mean_of(Value losses) { return {sum_all(losses), count_of(losses, losses.size())}; }

// Never by broadcasting: that turns a column against a row into a silently wrong loss.
Value like_output(const Operands& n) {
  const bool is_flat = n.target.rank() == 2 && n.output.rank() > 2 && n.target.dim(0) == n.output.dim(0) &&
                       n.target.size() == n.output.size();
  check(is_flat || squeezed(n.target.shape()) == squeezed(n.output.shape()),
        "the target is {}, but the output is {}; {} needs them alike", n.target.type(), n.output.type(), n.loss.kind);
  return convert(reshape(n.target, n.output.shape()), n.output.dtype());
}

// Scores with the classes last, and either a label or a row of probabilities for each row of them.
struct Classes {
  Value scores;
  Value labels;
  Value probabilities;
};

Classes classes_of(const Operands& n) {
  const int64_t rank = n.output.rank();
  Ints axes = iota(rank > 1 ? 1 : 0, rank);
  if (const std::optional<int64_t> axis = n.loss.class_axis) {
    check(*axis >= -rank && *axis < rank, "the class axis {} is out of range for the output {}", *axis,
          n.output.type());
    axes = {*axis < 0 ? *axis + rank : *axis};
  }
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const Value scores = move_axis(n.output, *axis, -1);
    if (scores.dim(-1) < 2 || (rank == 1 && scores.dim(0) == n.samples && !n.loss.class_axis)) continue;
    if (is_float(n.target.dtype()) && n.target.shape() == n.output.shape()) {
      return {scores, {}, move_axis(convert(n.target, scores.dtype()), *axis, -1)};
    }
    const Shape rows = without(n.output.shape(), {*axis});
    const bool is_flattened = rows == Shape{n.target.size()};
    if (is_flattened || squeezed(rows) == squeezed(n.target.shape())) {
      return {scores, reshape(convert(n.target, DType::kI64), rows), {}};
    }
  }
  check(is_float(n.target.dtype()) || n.target.shape() != n.output.shape() || rank < 2 || n.output.size() == n.samples,
        "the target is {}, shaped like the output; if it is one-hot, save it as floats, or as labels with argmax",
        n.target.type());
  fail(
      "the target is {}, but the output is {}; {} needs two classes or more, and a label for each row of them, or "
      "floats "
      "shaped like the output. For one logit use bce",
      n.target.type(), n.output.type(), n.loss.kind);
}

LossTerms classification(const Operands& n, bool from_logits) {
  const auto [scores, labels, probabilities] = classes_of(n);
  const Value predicted = arg_max(scores, -1);
  if (probabilities) {
    LossTerms terms = mean_of(-reduce_sum(probabilities * (from_logits ? log_softmax(scores) : scores), {-1}));
    terms.correct = count_true(equal(predicted, arg_max(probabilities, -1)));
    terms.predictions = convert(terms.count, DType::kI64);
    return terms;
  }
  const Value is_valid =
      ~equal(labels, constant(labels.builder(), from_ints({DType::kI64, {}}, {n.loss.ignore_index})));
  const int64_t last = scores.rank() - 1;
  const Value losses =
      from_logits
          ? cross_entropy(scores, labels, n.loss.ignore_index)
          : select(is_valid,
                   -squeeze(gather_along(scores, unsqueeze(select(is_valid, labels, 0), {last}), last), {last}), 0);
  const Value valid = count_true(is_valid);
  return {sum_all(losses), convert(valid, DType::kF64), count_true(equal(predicted, labels) & is_valid), valid,
          scores.dim(-1)};
}

LossTerms huber(const Operands& n) {
  const Value error = n.output - like_output(n);
  return mean_of(select(abs(error) < 1, 0.5 * square(error), abs(error) - 0.5));
}

// One minus the cosine similarity along the last axis, as PyTorch's CosineEmbeddingLoss has it for similar pairs.
LossTerms cosine(const Operands& n) {
  const Value target = like_output(n);
  const auto squared_length = [](Value x) { return reduce_sum(square(x), {-1}) + 1e-12; };
  return mean_of(1 - reduce_sum(n.output * target, {-1}) / sqrt(squared_length(n.output) * squared_length(target)));
}

LossTerms binary_cross_entropy(const Operands& n) {
  const Value x = n.output;
  const Value target = like_output(n);
  // softplus(x) - x target. The two kinks at 0 cancel: maximum shares its tie, and abs has no slope there.
  LossTerms terms = mean_of(maximum(x, 0) - x * target + log1p(exp(-abs(x))));
  terms.correct = count_true(equal(x > 0, target > 0.5));
  terms.predictions = convert(terms.count, DType::kI64);
  return terms;
}

// The output is the batch's mean loss, or a loss for each sample. Either way a batch weighs as its samples do.
LossTerms model(const Operands& n) {
  return {mean_all(n.output) * static_cast<double>(n.samples), count_of(n.output, n.samples)};
}

struct Kind {
  std::string_view name;
  LossTerms (*add)(const Operands&);
};

constexpr auto kKinds = std::to_array<Kind>({
    {"cross-entropy", [](const Operands& n) { return classification(n, true); }},
    {"nll", [](const Operands& n) { return classification(n, false); }},
    {"mse", [](const Operands& n) { return mean_of(square(n.output - like_output(n))); }},
    {"l1", [](const Operands& n) { return mean_of(abs(n.output - like_output(n))); }},
    {"huber", huber},
    {"cosine", cosine},
    {"bce", binary_cross_entropy},
    {"model", model},
    {"dot", [](const Operands& n) { return LossTerms{sum_all(n.output * like_output(n)), count_of(n.output, 0)}; }},
});

const Kind& kind_of(const Loss& loss) {
  std::vector<std::string_view> names;
  for (const Kind& kind : kKinds) {
    if (kind.name == loss.kind) return kind;
    names.push_back(kind.name);
  }
  throw UsageError(strf("there is no loss '{}'; the losses are {}", loss.kind, join(names)));
}

Value widened(Value output) {
  check(is_float(output.dtype()), "the output is {}, and a loss needs floats; name another tensor with --output",
        output.type());
  return is_half(output.dtype()) ? convert(output, DType::kF32) : output;
}

}  // namespace

void check_loss(const Loss& loss) { kind_of(loss); }

bool needs_target(const Loss& loss) { return kind_of(loss).add != model; }

LossTerms add_loss(const Loss& loss, Value output, Value target, int64_t samples) {
  return kind_of(loss).add({loss, widened(output), target, samples});
}

LossTerms add_own_mean(Value terms, Value weights) {
  return {sum_all(widened(terms)), weights ? sum_all(convert(weights, DType::kF64)) : count_of(terms, terms.size())};
}

LossTerms add_own_sum(Value terms) { return {sum_all(widened(terms)), count_of(terms, 0)}; }

Value divisor(Value count) { return select(count > 0, count, 1); }

}  // namespace gradloom
