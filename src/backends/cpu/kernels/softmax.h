// Softmax and its relatives, over the last axis. An output may be the same memory as an input of its size.
//
// A logit of -inf has probability zero. A row that holds NaN or +inf, or nothing but -inf, gives NaN.
#pragma once

#include <cstdint>

namespace gradloom::cpu {

void softmax(const float* x, float* y, int64_t rows, int64_t columns);
void log_softmax(const float* x, float* y, int64_t rows, int64_t columns);

// Each label is a class or `ignore_index`. An ignored row has a loss of zero and a gradient of zeros.
void cross_entropy(const float* logits, const int64_t* labels, float* losses, int64_t rows, int64_t classes,
                   int64_t ignore_index);
void cross_entropy_grad(const float* logits, const int64_t* labels, const float* dlosses, float* dlogits, int64_t rows,
                        int64_t classes, int64_t ignore_index);

}  // namespace gradloom::cpu
