// The steps of attention that lie between its matrix products, for one query's row of scores.
#pragma once

#include <cstdint>

#include "base/masking.h"

namespace gradloom::cpu {

// The number of keys before those at the end that `mask` gives a probability of exactly zero.
int64_t visible_keys(const float* mask, int64_t keys);
// How many keys at the start of the row are hidden.
int64_t hidden_keys(const float* mask, int64_t keys);

// Replaces the scores by softmax(scale scores + mask). `mask` may be null. Returns false if that is NaN, or is guarded.
bool masked_softmax(float* scores, float scale, const float* mask, Masking masking, int64_t keys);

// Replaces the gradient of the probabilities by that of the scores. `hiding_mask` is null unless the mask hides.
void masked_softmax_grad(const float* probabilities, float scale, const float* hiding_mask, float* gradient,
                         int64_t keys);

}  // namespace gradloom::cpu
