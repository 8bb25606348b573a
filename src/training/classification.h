// Cross-entropy and nll, with class weights and label smoothing, and what is measured beside them.
#pragma once

#include "training/loss.h"

namespace gradloom {

// `output` holds logits for cross-entropy, and log-probabilities for nll.
LossTerms add_classification(const Loss& loss, Value output, Value target, const LossContext& context);

}  // namespace gradloom
