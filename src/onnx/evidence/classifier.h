// Classifiers are exported for use, so they end in probabilities or labels. A loss needs the scores behind those.
#pragma once

#include "gradloom/learning.h"
#include "onnx/evidence/inquiry.h"
#include "onnx/evidence/trial.h"

namespace gradloom::onnx {

struct Attachment {
  Loss loss;
  Ints labels;                 // what the model calls each class, unless that is 0, 1, 2...
  bool has_no_logits = false;  // so that the loss reads the logarithm of the output itself
};

// The loss that means what `loss` does, but reads the logits where its output is a probability or a label. It may add
// nodes to the model. Fails if the loss does not suit those probabilities.
Attachment attach_to_logits(Model& model, Loss loss, const ArrayViews& arrays, Inquiry& inquiry);

}  // namespace gradloom::onnx
