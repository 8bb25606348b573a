// gemm on tile registers. Both factors are rounded to bf16.
#pragma once

#include "backends/cpu/kernels/amx_tiles.h"
#include "backends/cpu/kernels/gemm.h"

namespace gradloom::cpu {

// As gemm_scratch_bytes and gemm.
int64_t amx_gemm_scratch_bytes(int64_t m, int64_t n, int64_t k, DType c);
void amx_gemm(const TileUnit& unit, const Gemm& product, void* scratch);

}  // namespace gradloom::cpu
