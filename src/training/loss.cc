#include "training/loss.h"

#include <array>

#include "ops/ops.h"
#include "training/classification.h"
#include "training/ranking.h"
#include "training/segmentation.h"
#include "training/usage.h"

namespace gradloom {
namespace {

struct Operands {
  const Loss& loss;
  Value output;
  Value target;
  LossContext context;
};

Value count_of(Value like, int64_t count) { return scalar(like.builder(), DType::kF64, static_cast<double>(count)); }

// Repeats a value for each position over the rest of that position's elements.
Value spread_over(Value positions, Value like) {
  const Shape rows = {positions.size(), like.size() / std::max<int64_t>(positions.size(), 1)};
  return reshape(broadcast(reshape(positions, {rows[0]}), rows, {1}), like.shape());
}

// Never by broadcasting: that turns a column against a row into a silently wrong loss.
Value like_output(const Operands& n) {
  const bool is_flat = n.target.rank() == 2 && n.output.rank() > 2 && n.target.dim(0) == n.output.dim(0) &&
                       n.target.size() == n.output.size();
  check(is_flat || squeezed(n.target.shape()) == squeezed(n.output.shape()),
        "the target is {}, but the output is {}; {} needs them alike", n.target.type(), n.output.type(), n.loss.kind);
  return convert(reshape(n.target, n.output.shape()), n.output.dtype());
}

LossTerms classification(const Operands& n) { return add_classification(n.loss, n.output, n.target, n.context); }

LossTerms dice(const Operands& n) { return add_dice(n.loss, n.output, n.target, n.context); }

LossTerms huber(const Operands& n) {
  const Value error = n.output - like_output(n);
  return mean_of(select(abs(error) < 1, 0.5 * square(error), abs(error) - 0.5), n.context.counted);
}

// One minus the cosine similarity along the last axis, as PyTorch's CosineEmbeddingLoss has it for similar pairs.
LossTerms cosine(const Operands& n) {
  const Value target = like_output(n);
  const auto squared_length = [](Value x) { return reduce_sum(square(x), {-1}) + 1e-12; };
  return mean_of(1 - reduce_sum(n.output * target, {-1}) / sqrt(squared_length(n.output) * squared_length(target)),
                 n.context.counted);
}

LossTerms binary_cross_entropy(const Operands& n) {
  const Value x = n.output;
  const Value target = like_output(n);
  // softplus(x) - x target. The two kinks at 0 cancel: maximum shares its tie, and abs has no slope there.
  const Value losses = maximum(x, 0) - x * target + log1p(exp(-abs(x)));
  Value is_valid = is_counted(target, n.loss.ignore_index);
  if (n.context.counted) is_valid = is_valid & spread_over(n.context.counted, x);
  LossTerms terms = {sum_all(select(is_valid, losses, 0))};
  count_binary_hits(n.loss, x, target, is_valid, terms);
  terms.count = convert(terms.predictions, DType::kF64);
  return terms;
}

// If the loss ends in a sum, what that is divided by, which is 0 if it is not divided.
Value last_divisor(Value loss) {
  const auto is_sum = [](Value x) { return x.is(op::kReduceSum) && contains(x.attributes()[attr::kAxes], 0); };
  while (loss.is(op::kReshape) || loss.is(ScalarOp::kConvert)) loss = loss.operand(0);
  if (loss.size() != 1) return {};
  if (is_sum(loss)) return count_of(loss, 0);
  if (!loss.is(ScalarOp::kDiv) || !is_sum(loss.operand(0))) return {};
  return abs(convert(reshape(stop_gradient(loss.operand(1)), {}), DType::kF64));
}

// The output is the batch's loss, or a loss for each sample. Either way a part of a batch weighs as its samples do.
LossTerms model(const Operands& n) {
  const Value own = n.context.is_measured_alone ? last_divisor(n.output) : Value();
  const Value count = own ? own : count_of(n.output, n.context.samples);
  return {mean_all(n.output) * convert(divisor(count), n.output.dtype()), count};
}

// On sequences it is built by the network, which alone sees those of a whole batch.
LossTerms ranking(const Operands& n) {
  throw UsageError(
      strf("the loss {} compares texts, so it needs a file of them, and works only in `train`, `eval` and `plan` "
           "without --emit",
           n.loss.kind));
}

struct Kind {
  std::string_view name;
  LossTerms (*add)(const Operands&);
};

constexpr auto kKinds = std::to_array<Kind>({
    {"cross-entropy", classification},
    {"nll", classification},
    {"mse", [](const Operands& n) { return mean_of(square(n.output - like_output(n)), n.context.counted); }},
    {"l1", [](const Operands& n) { return mean_of(abs(n.output - like_output(n)), n.context.counted); }},
    {"huber", huber},
    {"cosine", cosine},
    {"bce", binary_cross_entropy},
    {"dice", dice},
    {"model", model},
    {"dot", [](const Operands& n) { return LossTerms{sum_all(n.output * like_output(n)), count_of(n.output, 0)}; }},
    {"dpo", ranking},
    {"contrastive", ranking},
});

const Kind& kind_of(const Loss& loss) { return row_named(kKinds, loss.kind, "loss"); }

Value widened(Value output) {
  check(is_float(output.dtype()), "the output is {}, and a loss needs floats; name another tensor with --output",
        output.type());
  return at_least_f32(output);
}

}  // namespace

void check_loss(const Loss& loss) {
  require(kind_of(loss).add == classification || loss.class_weights.empty(),
          "--class-weights belongs to cross-entropy and nll, and the loss is {}", loss.kind);
  require(loss.kind == "cross-entropy" || loss.label_smoothing == 0,
          "--label-smoothing belongs to cross-entropy, and the loss is {}", loss.kind);
  require(!loss.reads_probabilities || has_classes(loss),
          "--scores belongs to the losses for classes, and the loss is {}", loss.kind);
  require(loss.shift_labels != true || kind_of(loss).add == classification,
          "--shift-labels belongs to cross-entropy and nll, and the loss is {}", loss.kind);
  const bool has_positions = needs_target(loss) && loss.kind != "dot" && loss.kind != "dice" && !ranks_sequences(loss);
  require(loss.padding_mask.empty() || loss.padding_mask == "none" || has_positions,
          "--padding-mask does not apply to the loss {}", loss.kind);
  require(loss.label_smoothing >= 0 && loss.label_smoothing <= 1, "--label-smoothing is {}; expected 0 to 1",
          loss.label_smoothing);
  require(!loss.beta || loss.kind == "dpo", "--beta belongs to dpo, and the loss is {}", loss.kind);
  require(!loss.scale || loss.kind == "contrastive", "--scale belongs to contrastive, and the loss is {}", loss.kind);
  require(loss.beta.value_or(1) > 0 && loss.scale.value_or(1) > 0, "--beta and --scale must be above 0");
  for (const double weight : loss.class_weights) require_range("a class's weight", weight);
}

void check_losses(const std::vector<Loss>& losses) {
  std::ranges::for_each(losses, check_loss);
  if (std::ranges::any_of(losses, has_classes)) return;
  for (const Loss& loss : losses) {
    require(loss.ignore_index == Loss().ignore_index && !loss.class_axis,
            "{} belongs to cross-entropy, nll, bce and dice, and the loss is {}",
            loss.class_axis ? "--class-axis" : "--ignore-index", loss.kind);
  }
}

bool has_classes(const Loss& loss) {
  const auto add = kind_of(loss).add;
  return add == classification || add == binary_cross_entropy || add == dice;
}

bool needs_target(const Loss& loss) { return kind_of(loss).add != model; }

LossTerms add_loss(const Loss& loss, Value output, Value target, const LossContext& context) {
  return kind_of(loss).add({loss, widened(output), target, context});
}

LossTerms mean_of(Value losses, Value counted) {
  if (!counted) return {sum_all(losses), count_of(losses, losses.size())};
  const Value is_counted = spread_over(counted, losses);
  return {sum_all(select(is_counted, losses, 0)), convert(count_true(is_counted), DType::kF64)};
}

Value count_true(Value flags) { return sum_all(convert(flags, DType::kI64)); }

Value divisor(Value count) { return select(count > 0, count, 1); }

}  // namespace gradloom
