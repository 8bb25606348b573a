// Layer and RMS normalisation, over the last axis.
#pragma once

#include "backends/cpu/kernels/float_ptr.h"

namespace gradloom::cpu {

struct NormShape {
  int64_t rows, columns;
  float epsilon;
  bool centered;  // layer norm subtracts the mean, and RMS norm does not
};

int64_t norm_scratch_bytes(const NormShape& shape);
// `bias` may be null, and y may be x.
void norm(const NormShape& shape, ConstFloatPtr x, const float* scale, const float* bias, FloatPtr y, void* scratch);

int64_t norm_grad_scratch_bytes(const NormShape& shape);
// Recomputes the statistics. `dbias` may be null, and dx may be dy or x.
void norm_grad(const NormShape& shape, ConstFloatPtr x, const float* scale, ConstFloatPtr dy, FloatPtr dx,
               float* dscale, float* dbias, void* scratch);

}  // namespace gradloom::cpu
