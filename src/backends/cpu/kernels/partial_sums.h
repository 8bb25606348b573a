#pragma once

#include "backends/cpu/kernels/float_ptr.h"

namespace gradloom::cpu {

// Sets total[0, length) to the sum of `count` rows of `partials`, which are `stride` apart. The rows are added in
// order, so a sum that was split over threads has the same bits on every run. The first is overwritten.
void sum_partials(float* partials, int64_t count, int64_t stride, FloatPtr total, int64_t length);

}  // namespace gradloom::cpu
