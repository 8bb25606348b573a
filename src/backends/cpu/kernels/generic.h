// Plain threaded loops, for the operators and types that are rarely much of a step's work.
#pragma once

#include "backends/cpu/kernels/conv.h"
#include "backends/cpu/kernels/matmul.h"
#include "base/shape.h"

namespace gradloom::cpu {

// For f64 and the integers. `addend` may be null.
void matmul_generic(DType dtype, const MatmulShape& shape, const void* a, const void* b, const void* addend, void* c);

// For float64 models: plain loops on one thread.
void conv_direct(const ConvShape& shape, ConvPass pass, const double* a, const double* b, double* result);

// Floats are summed in double, as in PyTorch. `result` may be x.
void cum_sum(DType dtype, const Fold& fold, const void* x, void* result);

// Stable, and NaN is the greatest.
void arg_sort(DType dtype, int64_t rows, int64_t length, bool descending, const void* x, int64_t* order);

}  // namespace gradloom::cpu
