// The steps of attention that lie between its matrix products, for one query's row of scores.
#pragma once

#include <cstdint>

namespace gradloom::cpu {

// The number of keys before those at the end that `mask` gives a probability of exactly zero.
int64_t visible_keys(const float* mask, int64_t keys);

// Replaces the scores by softmax(scale scores + mask), or by zeros if all of those are -inf. `mask` may be null.
void masked_softmax(float* scores, float scale, const float* mask, int64_t keys);

// Replaces the gradient of the probabilities by that of the scores.
void masked_softmax_grad(const float* probabilities, float scale, float* gradient, int64_t keys);

}  // namespace gradloom::cpu
