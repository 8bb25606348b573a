// Softmax and its relatives, over the last axis. An output may be the same memory as an input of its size.
//
// A logit of -inf has probability zero. A row that holds NaN or +inf, or nothing but -inf, gives NaN.
#pragma once

#include "backends/cpu/kernels/float_ptr.h"

namespace gradloom::cpu {

// For any of the four. It is needed only if a pointer is to 16-bit floats.
int64_t softmax_scratch_bytes(int64_t rows, int64_t columns);

void softmax(ConstFloatPtr x, FloatPtr y, int64_t rows, int64_t columns, void* scratch);
void log_softmax(ConstFloatPtr x, FloatPtr y, int64_t rows, int64_t columns, void* scratch);

// Each label is a class or `ignore_index`. An ignored row has a loss of zero and a gradient of zeros.
void cross_entropy(ConstFloatPtr logits, const int64_t* labels, float* losses, int64_t rows, int64_t classes,
                   int64_t ignore_index, void* scratch);
void cross_entropy_grad(ConstFloatPtr logits, const int64_t* labels, const float* dlosses, FloatPtr dlogits,
                        int64_t rows, int64_t classes, int64_t ignore_index, void* scratch);

}  // namespace gradloom::cpu
