#include "backends/cpu/kernels/bf16_products.h"

#include "backends/cpu/kernels/amx_gemm.h"

#define HWY_DISABLED_TARGETS (~(HWY_BASELINE_TARGETS | GRADLOOM_BF16_TARGETS))
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/bf16_products.cc"
#include "backends/cpu/kernels/conv_product-inl.h"
#include "backends/cpu/kernels/gemm_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

const Bf16Products* find_products() {
#if HWY_NATIVE_DOT_BF16
  static constexpr Bf16Products kProducts = {multiply_blocks<BFloat16>, pack_panels<BFloat16>,
                                             multiply_indirect<BFloat16>};
  return &kProducts;
#else
  return nullptr;
#endif
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(find_products);

const Bf16Products* bf16_products() {
  static constexpr Bf16Products kAmx = {
      [](const Gemm& product, void* scratch) { amx_gemm(*amx_unit(), product, scratch); }};
  return amx_unit() != nullptr ? &kAmx : HWY_DYNAMIC_DISPATCH(find_products)();
}

}  // namespace gradloom::cpu
#endif
