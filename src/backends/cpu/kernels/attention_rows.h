// The steps of attention that lie between its matrix products, for a block of queries with a row of scores each.
#pragma once

#include <cstdint>

#include "backends/cpu/kernels/float_ptr.h"
#include "base/masking.h"

namespace gradloom::cpu {

constexpr int64_t kMostBlockQueries = 48;

// The rows of scores, and of their gradient, are `stride` apart and padded to whole vectors.
struct ScoreRows {
  int64_t queries, keys, stride;
  float scale;
  const float* mask;  // may be null
  int64_t mask_stride;
  Masking masking;
};

struct KeyRange {
  int64_t begin, end;
};

// The mask gives every key outside this range a probability of exactly zero, for all the queries.
KeyRange visible_keys(const ScoreRows& rows);

// Replaces the scores so that each row, times its factor, is softmax(scale scores + mask). Returns false if one is NaN,
// or is guarded.
bool exponentiate_scores(const ScoreRows& rows, float* scores, float* factors);

// Replaces what exponentiate_scores left by the probabilities, and their gradient by that of the scores.
void masked_softmax_grad(const ScoreRows& rows, float* exponentials, const float* factors, float* gradient);

// Stores each row of `from` times its factor.
void store_scaled_rows(const float* from, int64_t from_stride, const float* factors, FloatPtr to, int64_t to_stride,
                       int64_t rows, int64_t columns);

// The number of rows before those at the end that hold only zeros.
int64_t rows_before_zeros(ConstFloatPtr first, int64_t stride, int64_t rows, int64_t columns);

}  // namespace gradloom::cpu
