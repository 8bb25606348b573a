#pragma once

#include "backends/cpu/kernels/gemm.h"

namespace gradloom::cpu {

// The product as dot products, for f32 whose rows of a and columns of b are contiguous. It packs nothing and wastes
// no lanes on a narrow result, but pays for a sum across the lanes at each element.
void gemm_by_dots(const Gemm& product);

}  // namespace gradloom::cpu
