// The Dice loss, and the overlaps that mean IoU is taken from.
#pragma once

#include "training/loss.h"

namespace gradloom {

// `output` holds logits: a softmax's, or with one channel a sigmoid's. `reads_probabilities` says that it is a
// sigmoid's.
LossTerms add_dice(const Loss& loss, Value output, Value target, const LossContext& context);

// Fills in the intersections and the unions, if the labels have spatial axes. The three values have one shape.
void count_overlaps(Value predicted, Value labels, Value is_valid, int64_t classes, LossTerms& terms);

// Which elements of a binary target count. An ignore index from 0 to 1 is a probability there, like any other.
Value is_counted(Value target, int64_t ignore_index);
// The accuracy of logits that each decide between two classes, and with one channel the overlaps too.
void count_binary_hits(const Loss& loss, Value logits, Value target, Value is_valid, LossTerms& terms);

}  // namespace gradloom
