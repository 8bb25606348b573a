// The little of fmt and Highway that is not in their headers, for a build that has only those.
#include <fmt/format.h>
#include <hwy/targets.h>

// This defines what the library would have compiled.
#include <fmt/format-inl.h>

template auto fmt::detail::dragonbox::to_decimal(float) noexcept -> decimal_fp<float>;
template auto fmt::detail::dragonbox::to_decimal(double) noexcept -> decimal_fp<double>;
template auto fmt::detail::thousands_sep_impl(locale_ref) -> thousands_sep_result<char>;
template auto fmt::detail::decimal_point_impl(locale_ref) -> char;

namespace hwy {
namespace {

int64_t targets_for_test = 0;

int64_t detected_targets() {
  int64_t targets = HWY_STATIC_TARGET;
#if HWY_ARCH_X86
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("x86-64-v3") || !__builtin_cpu_supports("aes") || !__builtin_cpu_supports("pclmul"))
    return targets;
  targets |= HWY_AVX2;
  if (__builtin_cpu_supports("x86-64-v4")) targets |= HWY_AVX3;
  if ((targets & HWY_AVX3) != 0 && __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16"))
    targets |= HWY_AVX3_ZEN4;
#endif
  return targets;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are Highway's.
int64_t SupportedTargets() { return targets_for_test != 0 ? targets_for_test : detected_targets(); }

void SetSupportedTargetsForTest(int64_t targets) {
  targets_for_test = targets;
  GetChosenTarget().DeInit();
}

ChosenTarget& GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace hwy
