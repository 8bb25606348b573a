#pragma once

#include "backends/cpu/kernels/float_ptr.h"

namespace gradloom::cpu {

int64_t moments_scratch_bytes(int64_t columns);
// Each column's mean, and its mean squared deviation, in one pass over x.
void moments(ConstFloatPtr x, int64_t rows, int64_t columns, float* mean, float* variance, void* scratch);

}  // namespace gradloom::cpu
