#pragma once

#include "backends/cpu/kernels/gemm.h"

namespace gradloom::cpu {

using GemmFunction = void (*)(const Gemm& product, void* scratch);

// The product by the processor's dot products of bf16 pairs, or null if it has none.
GemmFunction gemm_in_bf16();

}  // namespace gradloom::cpu
