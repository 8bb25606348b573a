#include "backends/cpu/kernels/attention_rows.h"

#include <algorithm>
#include <cmath>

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

int64_t hidden_keys(const float* mask, int64_t keys) {
  int64_t count = 0;
  while (count + kLanes <= keys && hn::AllTrue(Floats(), hn::Le(WholeVector{count}.load(mask), splat(kHidden)))) {
    count += kLanes;
  }
  while (count < keys && mask[count] <= kHidden) ++count;
  return count;
}

bool is_guarded(const float* mask, Masking::Guard guard, bool are_all_lowest, int64_t keys) {
  if (guard != Masking::Guard::kBlind) return guard == Masking::Guard::kAll;
  return mask != nullptr &&
         (are_all_lowest || std::all_of(mask, mask + keys, [](float bias) { return bias == -kInfinity; }));
}

bool masked_softmax(float* scores, float scale, const float* mask, Masking masking, int64_t keys) {
  const Vec hiding = splat(masking.hides ? -kInfinity : NAN);  // nothing equals NaN
  const float max = row_max(keys, [&](auto at) HWY_ATTR {
    const Vec bias = mask != nullptr ? at.load(mask) : splat(0);
    const Vec logit = hn::IfThenElse(hn::Eq(bias, hiding), bias, hn::MulAdd(at.load(scores), splat(scale), bias));
    at.store(logit, scores);
    return logit;
  });
  const float sum = store_exponentials(scores, max == -kInfinity ? 0 : max, scores, keys);
  if (sum > 0) {
    scale_row(scores, 1 / sum, keys);
    return true;
  }
  std::fill_n(scores, keys, is_guarded(mask, masking.guard, sum == 0, keys) ? 0 : NAN);
  return false;
}

void masked_softmax_grad(const float* probabilities, float scale, const float* hiding_mask, float* gradient,
                         int64_t keys) {
  const float expected =
      row_sum(keys, [&](auto at) HWY_ATTR { return hn::Mul(at.load(probabilities), at.load(gradient)); });
  for_each_vector(keys, [&](auto at) HWY_ATTR {
    const Vec excess = hn::Sub(at.load(gradient), splat(expected));
    at.store(hn::Mul(hn::Mul(at.load(probabilities), splat(scale)), excess), gradient);
  });
  if (hiding_mask == nullptr || std::isfinite(expected)) return;
  for (int64_t i = 0; i < keys; ++i) gradient[i] = hiding_mask[i] == -kInfinity ? 0 : gradient[i];
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(visible_keys);
HWY_EXPORT(hidden_keys);
HWY_EXPORT(masked_softmax);
HWY_EXPORT(masked_softmax_grad);

int64_t visible_keys(const float* mask, int64_t keys) { return HWY_DYNAMIC_DISPATCH(visible_keys)(mask, keys); }

int64_t hidden_keys(const float* mask, int64_t keys) { return HWY_DYNAMIC_DISPATCH(hidden_keys)(mask, keys); }

bool masked_softmax(float* scores, float scale, const float* mask, Masking masking, int64_t keys) {
  return HWY_DYNAMIC_DISPATCH(masked_softmax)(scores, scale, mask, masking, keys);
}

void masked_softmax_grad(const float* probabilities, float scale, const float* hiding_mask, float* gradient,
                         int64_t keys) {
  HWY_DYNAMIC_DISPATCH(masked_softmax_grad)(probabilities, scale, hiding_mask, gradient, keys);
}

}  // namespace gradloom::cpu
#endif
