// Losses that compare the sequences of a batch with each other.
#pragma once

#include "gradloom/learning.h"
#include "ir/builder.h"

namespace gradloom {

inline bool ranks_sequences(const Loss& loss) { return loss.kind == "dpo" || loss.kind == "contrastive"; }

// Both are means over the samples.
struct Ranking {
  Value loss;
  Value accuracy;
};

// As TRL's DPO with the sigmoid loss. Both are [samples, 2]: the log-probabilities of the chosen and the rejected
// answer.
Ranking rank_preferences(const Loss& loss, Value policy, Value reference);

// As sentence-transformers' MultipleNegativesRankingLoss. The embeddings are [samples, texts, width]: an anchor, its
// positive, and any negative. Each anchor is compared with all the positives and negatives.
Ranking rank_by_cosine(const Loss& loss, Value embeddings);

}  // namespace gradloom
