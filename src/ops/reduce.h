// Operators that fold or accumulate along axes.
#pragma once

#include "ir/op.h"

namespace gradloom {

namespace op {
// (x) {axes}: the axes are dropped.
extern const Op kReduceSum;
extern const Op kReduceProd;
extern const Op kReduceMax;  // ties share the gradient equally
extern const Op kReduceMin;
extern const Op kCumSum;  // (x) {axis}
inline constexpr std::array kReduceOps = {&kReduceSum, &kReduceProd, &kReduceMax, &kReduceMin, &kCumSum};
}  // namespace op

// `axes` may come in any order, and count from the end if negative.
Value reduce(const Op& op, Value x, Ints axes);
inline Value reduce_sum(Value x, const Ints& axes) { return reduce(op::kReduceSum, x, axes); }
inline Value reduce_prod(Value x, const Ints& axes) { return reduce(op::kReduceProd, x, axes); }
inline Value reduce_max(Value x, const Ints& axes) { return reduce(op::kReduceMax, x, axes); }
inline Value reduce_min(Value x, const Ints& axes) { return reduce(op::kReduceMin, x, axes); }
Value reduce_mean(Value x, const Ints& axes);
inline Value sum_all(Value x) { return reduce_sum(x, iota(0, x.rank())); }
inline Value mean_all(Value x) { return reduce_mean(x, iota(0, x.rank())); }

// Repeats a value that has lost the last axis of `like` along that axis again.
Value spread_last(Value reduced, Value like);

// The index of the first greatest element, or of the first NaN, as i64.
Value arg_max(Value x, int64_t axis);
Value arg_min(Value x, int64_t axis);

Value cum_sum(Value x, int64_t axis);

}  // namespace gradloom
