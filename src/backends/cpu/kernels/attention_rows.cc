#include "backends/cpu/kernels/attention_rows.h"

#include <algorithm>
#include <cmath>

#include "base/shape.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/attention_rows.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

// The next float above this is 7e22 away, so no usable score lifts a hidden key within reach of a visible one.
constexpr float kHidden = -1e30F;

// The number of keys before those at the end that are hidden.
int64_t end_of_visible(const float* mask, int64_t keys) {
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

int64_t first_visible(const float* mask, int64_t keys) {
  int64_t count = 0;
  while (count + kLanes <= keys && hn::AllTrue(Floats(), hn::Le(WholeVector{count}.load(mask), splat(kHidden)))) {
    count += kLanes;
  }
  while (count < keys && mask[count] <= kHidden) ++count;
  return count < keys ? count : 0;
}

KeyRange visible_keys(const ScoreRows& rows) {
  const int64_t distinct = rows.mask_stride == 0 ? 1 : rows.queries;
  KeyRange range{rows.keys, 0};
  // From the last row, which sees the most under a causal mask.
  for (int64_t i = distinct - 1; i >= 0 && range.end < rows.keys; --i) {
    range.end = std::max(range.end, end_of_visible(rows.mask + i * rows.mask_stride, rows.keys));
  }
  for (int64_t i = 0; i < distinct && range.begin > 0; ++i) {
    range.begin = std::min(range.begin, first_visible(rows.mask + i * rows.mask_stride, rows.keys));
  }
  return range;
}

bool is_guarded(const float* mask, Masking::Guard guard, bool are_all_lowest, int64_t keys) {
  if (guard != Masking::Guard::kBlind) return guard == Masking::Guard::kAll;
  return mask != nullptr &&
         (are_all_lowest || std::all_of(mask, mask + keys, [](float bias) { return bias == -kInfinity; }));
}

template <class Term>
HWY_INLINE Vec lane_sums(int64_t length, const Term& term) {
  return fold_vectors(length, splat(0), [](Vec a, Vec b) HWY_ATTR { return hn::Add(a, b); }, term);
}

// Combining the lanes of a vector takes long, and a row's next step must wait for it. So each pass leaves a vector for
// each row, and those are combined together, when their waits can overlap.
HWY_FLATTEN bool exponentiate_scores(const ScoreRows& shared, float* scores, float* factors) {
  const ScoreRows rows = shared;  // which no store can alias
  const Vec scale = splat(rows.scale), hiding = splat(rows.masking.hides ? -kInfinity : NAN);  // nothing equals NaN
  const auto mask_row = [&](int64_t i) { return rows.mask != nullptr ? rows.mask + i * rows.mask_stride : nullptr; };
  Vec folded[kMostBlockQueries];
  for (int64_t i = 0; i < rows.queries; ++i) {
    float* row = scores + i * rows.stride;
    const float* mask = mask_row(i);
    Vec max = splat(-kInfinity);
    for_each_vector(rows.keys, [&](auto at) HWY_ATTR {
      const WholeVector whole{at.begin};
      Vec logit = hn::Mul(whole.load(row), scale);
      if (mask != nullptr) {
        const Vec bias = at.load(mask);
        logit = hn::IfThenElse(hn::Eq(bias, hiding), bias, hn::MulAdd(whole.load(row), scale, bias));
      }
      logit = at.padded(logit, splat(-kInfinity));
      whole.store(logit, row);
      max = hn::Max(max, logit);
    });
    folded[i] = max;
  }
  for (int64_t i = 0; i < rows.queries; ++i) {
    const Vec max = hn::MaxOfLanes(Floats(), folded[i]);
    folded[i] = hn::IfThenZeroElse(hn::Eq(max, splat(-kInfinity)), max);
  }
  for (int64_t i = 0; i < rows.queries; ++i) {
    float* row = scores + i * rows.stride;
    folded[i] = lane_sums(round_up(rows.keys, kLanes), [&, max = folded[i]](auto at) HWY_ATTR {
      const Vec exponential = exp_nonpositive(hn::Sub(at.load(row), max));
      at.store(exponential, row);
      return exponential;
    });
  }
  bool are_distributions = true;
  for (int64_t i = 0; i < rows.queries; ++i) {
    const float sum = hn::ReduceSum(Floats(), folded[i]);
    factors[i] = sum > 0 ? 1 / sum : 1;
    if (sum > 0) continue;
    const bool gives_zeros = is_guarded(mask_row(i), rows.masking.guard, sum == 0, rows.keys);
    std::fill_n(scores + i * rows.stride, rows.keys, gives_zeros ? 0 : NAN);
    are_distributions = false;
  }
  return are_distributions;
}

HWY_FLATTEN void masked_softmax_grad(const ScoreRows& shared, float* exponentials, const float* factors,
                                     float* gradient) {
  const ScoreRows rows = shared;
  Vec folded[kMostBlockQueries];
  for (int64_t i = 0; i < rows.queries; ++i) {
    float* p = exponentials + i * rows.stride;
    const Vec factor = splat(factors[i]);
    folded[i] = lane_sums(rows.keys, [&](auto at) HWY_ATTR {
      const WholeVector whole{at.begin};
      const Vec probability = hn::Mul(whole.load(p), factor);
      whole.store(probability, p);
      return hn::Mul(probability, whole.load(gradient + i * rows.stride));
    });
  }
  float expected[kMostBlockQueries];
  for (int64_t i = 0; i < rows.queries; ++i) expected[i] = hn::ReduceSum(Floats(), folded[i]);
  for (int64_t i = 0; i < rows.queries; ++i) {
    float* row = gradient + i * rows.stride;
    const Vec mean = splat(expected[i]);
    for (WholeVector at{0}; at.begin < rows.keys; at.begin += kLanes) {
      const Vec weight = hn::Mul(at.load(exponentials + i * rows.stride), splat(rows.scale));
      at.store(hn::Mul(weight, hn::Sub(at.load(row), mean)), row);
    }
    if (rows.mask == nullptr || !rows.masking.hides || std::isfinite(expected[i])) continue;
    for (int64_t j = 0; j < rows.keys; ++j) row[j] = rows.mask[i * rows.mask_stride + j] == -kInfinity ? 0 : row[j];
  }
}

void store_scaled_rows(const float* from, int64_t from_stride, const float* factors, FloatPtr to, int64_t to_stride,
                       int64_t rows, int64_t columns) {
  with_type(to, [&](auto* row) HWY_ATTR {
    for (int64_t i = 0; i < rows; ++i, from += from_stride, row += to_stride) {
      const Vec factor = splat(factors[i]);
      for_each_vector(columns, [&](auto at) HWY_ATTR { at.store(hn::Mul(at.load(from), factor), row); });
    }
  });
}

int64_t rows_before_zeros(ConstFloatPtr first, int64_t stride, int64_t rows, int64_t columns) {
  with_type(first, [&](const auto* values) HWY_ATTR {
    const auto magnitude = [&](auto at) HWY_ATTR { return hn::Abs(at.load(values + (rows - 1) * stride)); };
    while (rows > 0 && row_sum(columns, magnitude) == 0) --rows;
  });
  return rows;
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(visible_keys);
HWY_EXPORT(exponentiate_scores);
HWY_EXPORT(masked_softmax_grad);
HWY_EXPORT(store_scaled_rows);
HWY_EXPORT(rows_before_zeros);

KeyRange visible_keys(const ScoreRows& rows) { return HWY_DYNAMIC_DISPATCH(visible_keys)(rows); }

bool exponentiate_scores(const ScoreRows& rows, float* scores, float* factors) {
  return HWY_DYNAMIC_DISPATCH(exponentiate_scores)(rows, scores, factors);
}

void masked_softmax_grad(const ScoreRows& rows, float* exponentials, const float* factors, float* gradient) {
  HWY_DYNAMIC_DISPATCH(masked_softmax_grad)(rows, exponentials, factors, gradient);
}

void store_scaled_rows(const float* from, int64_t from_stride, const float* factors, FloatPtr to, int64_t to_stride,
                       int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(store_scaled_rows)(from, from_stride, factors, to, to_stride, rows, columns);
}

int64_t rows_before_zeros(ConstFloatPtr first, int64_t stride, int64_t rows, int64_t columns) {
  return HWY_DYNAMIC_DISPATCH(rows_before_zeros)(first, stride, rows, columns);
}

}  // namespace gradloom::cpu
#endif
