#include "training/ranking.h"

#include "ops/ops.h"

namespace gradloom {

Ranking rank_preferences(const Loss& loss, Value policy, Value reference) {
  const Value gain = policy - reference;
  const Value margin = (slice(gain, 1, 0, 1) - slice(gain, 1, 1, 2)) * loss.beta.value_or(0.1);
  // -log(sigmoid(margin)). The two kinks at 0 cancel: maximum shares its tie, and abs has no slope there.
  const Value losses = maximum(-margin, 0) + log1p(exp(-abs(margin)));
  return {mean_all(losses), mean_all(convert(margin > 0, losses.dtype()))};
}

Ranking rank_by_cosine(const Loss& loss, Value embeddings) {
  const int64_t samples = embeddings.dim(0);
  const int64_t others = embeddings.dim(1) - 1;
  const Value lengths = sqrt(maximum(reduce_sum(square(embeddings), {-1}), 1e-24));
  const Value units = embeddings / spread_last(lengths, embeddings);
  const Value anchors = squeeze(slice(units, 1, 0, 1), {1});
  const Value candidates = reshape(slice(units, 1, 1, others + 1), {samples * others, units.dim(2)});
  const Value scores = product(anchors, false, candidates, true) * loss.scale.value_or(20);
  const Value positives = positions(scores.builder(), {samples}) * static_cast<double>(others);
  return {mean_all(cross_entropy(scores, positives, -1)),
          mean_all(convert(equal(arg_max(scores, -1), positives), scores.dtype()))};
}

}  // namespace gradloom
