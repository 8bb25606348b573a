// The kernels that use the processor's dot product of bf16 pairs. They are the only ones compiled for it.
#pragma once

#include "backends/cpu/kernels/conv_product.h"
#include "backends/cpu/kernels/gemm.h"

namespace gradloom::cpu {

// Each is as the function of its name, but a 32-bit word of what is packed or multiplied holds two terms of a sum.
struct Bf16Products {
  void (*gemm)(const Gemm& product, void* scratch);
  // These two are null with AMX, whose tiles cannot follow a table.
  void (*pack_columns)(MatrixView b, int64_t k, int64_t n, int64_t width, float* packed);
  void (*multiply)(const IndirectProduct& product);
};

// Null if the processor has no such instruction that may be used.
const Bf16Products* bf16_products();

}  // namespace gradloom::cpu
