// A loss that ranks a batch's sequences, from one part of that batch.
//
// Each sequence is summed up in a row of a table: by its embedding, or by its log-probability. A first pass over the
// parts fills the table. In the second, each part takes the loss's gradient by the whole table, and carries its own
// rows' share of that back through the model. So the result is exact however the batch is cut.
#pragma once

#include <functional>

#include "training/loss.h"

namespace gradloom {

struct RankedPart {
  Value output;
  Value reference;  // for dpo: the same output of the model as the run began
  Value target;
  Value slots;    // the sequence that each target belongs to
  Value members;  // how many sequences each row holds
  int64_t sequences;
  int64_t group;  // the sequences of one sample
  // The sum of such a table over all the parts. It is empty if this is the only one.
  std::function<Value(Value term)> total_of;
};

LossTerms add_ranking_loss(const Loss& loss, const RankedPart& part);

}  // namespace gradloom
