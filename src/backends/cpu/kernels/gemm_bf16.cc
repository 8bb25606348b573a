#include "backends/cpu/kernels/gemm_bf16.h"

#define HWY_DISABLED_TARGETS (~(HWY_BASELINE_TARGETS | GRADLOOM_BF16_TARGETS))
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/gemm_bf16.cc"
#include "backends/cpu/kernels/gemm_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

GemmFunction find_gemm() {
#if HWY_NATIVE_DOT_BF16
  return multiply_blocks<BFloat16>;
#else
  return nullptr;
#endif
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(find_gemm);

GemmFunction gemm_in_bf16() { return HWY_DYNAMIC_DISPATCH(find_gemm)(); }

}  // namespace gradloom::cpu
#endif
