#include "backends/cpu/kernels/attention_rows.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/attention_rows.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

// The next float above this is 7e22 away, so no usable score lifts a hidden key within reach of a visible one.
constexpr float kHidden = -1e30F;

int64_t visible_keys(const float* mask, int64_t keys) {
  int64_t end = keys;
  for (; end >= kLanes; end -= kLanes) {
    const auto visible = hn::Not(hn::Le(WholeVector{end - kLanes}.load(mask), splat(kHidden)));
    if (!hn::AllFalse(Floats(), visible)) {
      return end - kLanes + static_cast<int64_t>(hn::FindKnownLastTrue(Floats(), visible)) + 1;
    }
  }
  while (end > 0 && mask[end - 1] <= kHidden) --end;
  // With no visible key to outweigh them, the hidden ones share the probability.
  return end > 0 ? end : keys;
}

void masked_softmax(float* scores, float scale, const float* mask, int64_t keys) {
  const float max = row_max(keys, [&](auto at) HWY_ATTR {
    const Vec logit = hn::MulAdd(at.load(scores), splat(scale), mask != nullptr ? at.load(mask) : splat(0));
    at.store(logit, scores);
    return logit;
  });
  const float sum = store_exponentials(scores, max == -kInfinity ? 0 : max, scores, keys);
  if (sum != 0) scale_row(scores, 1 / sum, keys);
}

void masked_softmax_grad(const float* probabilities, float scale, float* gradient, int64_t keys) {
  const Vec expected =
      splat(row_sum(keys, [&](auto at) HWY_ATTR { return hn::Mul(at.load(probabilities), at.load(gradient)); }));
  for_each_vector(keys, [&](auto at) HWY_ATTR {
    at.store(hn::Mul(hn::Mul(at.load(probabilities), splat(scale)), hn::Sub(at.load(gradient), expected)), gradient);
  });
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(visible_keys);
HWY_EXPORT(masked_softmax);
HWY_EXPORT(masked_softmax_grad);

int64_t visible_keys(const float* mask, int64_t keys) { return HWY_DYNAMIC_DISPATCH(visible_keys)(mask, keys); }

void masked_softmax(float* scores, float scale, const float* mask, int64_t keys) {
  HWY_DYNAMIC_DISPATCH(masked_softmax)(scores, scale, mask, keys);
}

void masked_softmax_grad(const float* probabilities, float scale, float* gradient, int64_t keys) {
  HWY_DYNAMIC_DISPATCH(masked_softmax_grad)(probabilities, scale, gradient, keys);
}

}  // namespace gradloom::cpu
#endif
