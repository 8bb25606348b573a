// Cross-entropy and nll, with class weights and label smoothing, and what is measured beside them.
#pragma once

#include "training/loss.h"

namespace gradloom {

// Scores with the classes last, and either a label or a row of probabilities for each row of them.
struct Classes {
  Value scores;
  Value labels;
  Value probabilities;
};
Classes classes_of(const Loss& loss, Value output, Value target, int64_t samples);

Value is_labelled(Value labels, int64_t ignore_index);

// Counts the labels whose score is the highest, and those among the k highest. Of equal scores, the first ranks higher.
void count_hits(Value scores, Value labels, Value is_valid, int64_t top_k, LossTerms& terms);

// `output` holds logits for cross-entropy, and log-probabilities for nll.
LossTerms add_classification(const Loss& loss, Value output, Value target, const LossContext& context);

}  // namespace gradloom
