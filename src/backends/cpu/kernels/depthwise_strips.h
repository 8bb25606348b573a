// The loops of a depthwise convolution, on one thread. Vectors lie along the channels, and weights are [taps,
// channels], in rows that are padded to whole vectors.
#pragma once

#include "backends/cpu/kernels/stencil.h"

namespace gradloom::cpu {

void filter_strips(const Stencil& stencil, Interval strips, int64_t channels, bool prefetch, const float* source,
                   const float* weights, float* target);

// Adds to dw.
void correlate_strips(const Stencil& stencil, Interval strips, int64_t channels, bool prefetch, const float* x,
                      const float* dy, float* dw);

}  // namespace gradloom::cpu
