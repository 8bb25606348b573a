// Losses, as graph. Each has PyTorch's value and gradient.
#pragma once

#include "gradloom/learning.h"
#include "ir/builder.h"

namespace gradloom {

// A loss is `total / count`. The two are kept apart so that a mean can be taken over several batches, or over the
// parts of one. A count of 0 means that the loss is `total` itself: a sum, or a mean of nothing.
struct LossTerms {
  Value total;  // a float scalar
  Value count;  // an f64 scalar that depends on no parameter
  // Where there are classes: how many predictions are right, of how many. i64 scalars.
  Value correct;
  Value predictions;
  Value among_top;  // how many of those have the label among the k highest scores, if there are more classes
  Value surprise;   // for sequences of labels: the sum of -log p over the predictions
  // For labels that have spatial axes, and for each class: the pixels that are both labelled and predicted so, or
  // either.
  Value intersections;
  Value unions;
  int64_t classes = 0;  // if the target holds class labels
};

struct LossContext {
  int64_t samples;  // in the batch
  int64_t top_k = 1;
  bool is_measured_alone = false;  // a whole batch, whose terms will be added to those of others
  Value counted;                   // if not empty, bools [samples, positions] that are false at padding
};

// Fails with a UsageError on an unknown kind, or on a setting that it lacks or that is out of range.
void check_loss(const Loss& loss);
// Also fails on a shared setting that none of them has a use for.
void check_losses(const std::vector<Loss>& losses);
bool needs_target(const Loss& loss);
// Whether its target names classes, by labels or by probabilities.
bool has_classes(const Loss& loss);

// `target` is empty if the loss needs none.
LossTerms add_loss(const Loss& loss, Value output, Value target, const LossContext& context);

// Over those at the positions that are `counted`, if that is not empty.
LossTerms mean_of(Value losses, Value counted = {});
// The axes of an output that could count its classes, since the target has a label for each row of them, or is shaped
// like the output.
Ints fitting_class_axes(const Type& output, const Type& target);
// As an i64 scalar.
Value count_true(Value flags);

// What a total is divided by.
Value divisor(Value count);
inline double divisor(double count) { return count > 0 ? count : 1; }

}  // namespace gradloom
