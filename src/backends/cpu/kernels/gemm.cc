#include "backends/cpu/kernels/gemm.h"

#include "backends/cpu/kernels/amx_gemm.h"
#include "backends/cpu/kernels/bf16_products.h"
#include "backends/cpu/kernels/gemm_dots.h"
#include "base/tensor.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/gemm.cc"
#include "backends/cpu/kernels/gemm_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

// Dot products suit a result with few rows or columns, if they are long enough to repay their sums across the lanes.
bool suits_dots(const Gemm& product) {
  const bool is_f32 =
      product.a.data.is_f32() && product.b.data.is_f32() && product.c.is_f32() && product.addend.data.is_f32();
  if (!is_f32 || product.is_masked() || product.a.column_stride != 1 || product.b.row_stride != 1) return false;
  const int64_t vectors = product.k / kLanes;
  const bool saves_packing = product.b.column_stride != 1 && product.m <= 2 * kGemmRowGrain && vectors >= 2 * product.m;
  const bool saves_lanes = 2 * product.n < kLanes && vectors >= 2 * product.n;
  return saves_packing || saves_lanes;
}

void gemm_in_f32(const Gemm& product, void* scratch) {
  if (suits_dots(product)) {
    gemm_by_dots(product);
  } else {
    multiply_blocks<float>(product, scratch);
  }
}

int64_t scratch_floats(int64_t m, int64_t n, int64_t k, DType c) {
  return packing_floats(n, k) + (is_half(c) && k > kUnpackedDepth ? carried_floats(m, n) : 0);
}

void pack_f32_panels(MatrixView b, int64_t k, int64_t n, int64_t width, float* packed) {
  pack_panels<float>(b, k, n, width, packed);
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(gemm_in_f32);
HWY_EXPORT(scratch_floats);
HWY_EXPORT(pack_f32_panels);

int64_t gemm_scratch_bytes(int64_t m, int64_t n, int64_t k, DType c) {
  const int64_t bytes = round_up(HWY_DYNAMIC_DISPATCH(scratch_floats)(m, n, k, c) * int64_t{sizeof(float)}, kAlignment);
  return has_amx() ? std::max(bytes, amx_gemm_scratch_bytes(m, n, k, c)) : bytes;
}

bool has_bf16_products() { return bf16_products() != nullptr; }

void gemm(const Gemm& product, void* scratch) {
  const auto has = [&](DType dtype) { return product.a.data.dtype() == dtype || product.b.data.dtype() == dtype; };
  const bool has_kernel = has_bf16_products() && (!product.is_masked() || amx_unit() == nullptr);
  if (has(DType::kBF16) && !has(DType::kF16) && has_kernel) return bf16_products()->gemm(product, scratch);
  HWY_DYNAMIC_DISPATCH(gemm_in_f32)(product, scratch);
}

void pack_columns(MatrixView b, int64_t k, int64_t n, int64_t width, float* packed) {
  HWY_DYNAMIC_DISPATCH(pack_f32_panels)(b, k, n, width, packed);
}

}  // namespace gradloom::cpu
#endif
