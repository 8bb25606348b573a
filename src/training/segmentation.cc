#include "training/segmentation.h"

#include "ops/ops.h"
#include "training/classification.h"

namespace gradloom {
namespace {

// Added above and below the line, as in MONAI's DiceLoss.
constexpr double kSmoothing = 1e-5;
// Labels have spatial axes from [samples, height, width] on. With one axis fewer they are a sequence.
constexpr int64_t kSpatialRank = 3;

// The axis of the logits that is their only channel.
std::optional<int64_t> single_channel(const Loss& loss, Value logits) {
  const int64_t rank = logits.rank();
  for (const int64_t given : loss.class_axis ? Ints{*loss.class_axis} : Ints{1, -1}) {
    const int64_t axis = given < 0 ? given + rank : given;
    if (axis > 0 && axis < rank && logits.dim(axis) == 1) return axis;
  }
  return std::nullopt;
}

// With the classes on a new last axis.
Value is_class(Value labels, int64_t classes) {
  const Shape shape = chain(labels.shape(), Shape{classes});
  return equal(broadcast(labels, shape, {labels.rank()}), coordinates(labels.builder(), shape, labels.rank()));
}

// The first two are [samples, positions..., classes]. A sample with no valid position is left out of the mean.
LossTerms dice_of(Value predicted, Value wanted, Value is_valid) {
  check(is_valid.rank() > 1, "dice needs a label for each pixel or position of a sample, and the labels are {}",
        is_valid.type());
  const Ints positions = iota(1, is_valid.rank());
  const auto sum = [&](Value x) { return reduce_sum(select(spread_last(is_valid, x), x, 0), positions); };
  const Value losses = 1 - (2 * sum(predicted * wanted) + kSmoothing) / (sum(predicted + wanted) + kSmoothing);
  const Value is_sample_valid = reduce_sum(convert(is_valid, DType::kF32), positions) > 0;
  return {sum_all(select(is_sample_valid, reduce_mean(losses, {1}), 0)),
          convert(count_true(is_sample_valid), DType::kF64)};
}

LossTerms binary_dice(const Loss& loss, Value logits, int64_t channel, Value target) {
  const Value wanted = convert(reshape(target, logits.shape()), logits.dtype());
  const Value is_valid = is_counted(wanted, loss.ignore_index);
  LossTerms terms =
      dice_of(sigmoid(move_axis(logits, channel, -1)), move_axis(wanted, channel, -1), squeeze(is_valid, {channel}));
  count_binary_hits(loss, logits, wanted, is_valid, terms);
  return terms;
}

}  // namespace

LossTerms add_dice(const Loss& loss, Value output, Value target, const LossContext& context) {
  const std::optional<int64_t> channel = single_channel(loss, output);
  if (channel && squeezed(target.shape()) == squeezed(output.shape())) {
    return binary_dice(loss, output, *channel, target);
  }
  check(loss.reads_probabilities != true,
        "the output is {}, from a sigmoid for each channel, and dice takes one such channel or a softmax; use bce",
        output.type());
  check(target.shape() != output.shape() || output.rank() > kSpatialRank,
        "the output is {}, like the target; dice needs an axis of classes beside the height and the width, which for "
        "two classes may have the length 1",
        output.type());
  const auto [scores, given, probabilities] = classes_of(loss, output, target, context.samples);
  const int64_t classes = scores.dim(-1);
  Value labels = given ? given : arg_max(probabilities, -1);
  const Value is_valid = given ? is_labelled(given, loss.ignore_index) : labels >= 0;
  labels = checked_indices(select(is_valid, labels, 0), classes);
  const Value wanted = given ? convert(is_class(labels, classes), scores.dtype()) : probabilities;
  LossTerms terms = dice_of(softmax(scores), wanted, is_valid);
  count_hits(scores, labels, is_valid, context.top_k, terms);
  terms.classes = given ? classes : 0;
  return terms;
}

void count_overlaps(Value predicted, Value labels, Value is_valid, int64_t classes, LossTerms& terms) {
  if (labels.rank() < kSpatialRank) return;
  const Value is_predicted = is_class(predicted, classes);
  const Value is_wanted = is_class(labels, classes);
  const auto count = [&](Value flags) {
    return reduce_sum(convert(flags & spread_last(is_valid, flags), DType::kI64), iota(0, labels.rank()));
  };
  terms.intersections = count(is_predicted & is_wanted);
  terms.unions = count(is_predicted | is_wanted);
}

Value is_counted(Value target, int64_t ignore_index) {
  if (ignore_index == 0 || ignore_index == 1) return full(target.builder(), {DType::kBool, target.shape()}, 1);
  return ~equal(target, static_cast<double>(ignore_index));
}

void count_binary_hits(const Loss& loss, Value logits, Value target, Value is_valid, LossTerms& terms) {
  terms.correct = count_true(equal(logits > 0, target > 0.5) & is_valid);
  terms.predictions = count_true(is_valid);
  const std::optional<int64_t> channel = single_channel(loss, logits);
  if (!channel) return;
  const auto labels = [&](Value flags) { return convert(squeeze(flags, {*channel}), DType::kI64); };
  count_overlaps(labels(logits > 0), labels(target > 0.5), squeeze(is_valid, {*channel}), 2, terms);
}

}  // namespace gradloom
