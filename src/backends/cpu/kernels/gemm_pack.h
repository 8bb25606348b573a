// Copies of gemm's operands in the order that its register tiles read them.
#pragma once

#include <cstdint>

#include "backends/cpu/kernels/gemm.h"

namespace gradloom::cpu {

// Cuts b[k,n] into dense panels of `width` columns. The last may be narrower, and is padded with zeros to whole
// vectors. `width` is a whole number of vectors, and `packed` is aligned.
void pack_columns(MatrixView b, int64_t k, int64_t n, int64_t width, float* packed);

// Cuts a[m,k], whose row stride is 1, into panels of kGemmRowGrain rows, each stored column after column.
void pack_rows(MatrixView a, int64_t m, int64_t k, float* packed);

}  // namespace gradloom::cpu
