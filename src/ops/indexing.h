// Operators whose addresses are data. Indices are i64; a negative one counts from the end, and one out of range fails
// the run.
#pragma once

#include "ir/op.h"

namespace gradloom {

namespace op {
// (x, indices) {axis}: NumPy's take. The indices' axes replace `axis`.
extern const Op kGather;
// (x, indices, updates) {axis}: x with each update, in order, put or combined where a gather would have found it.
extern const Op kScatter;
extern const Op kScatterAdd;
extern const Op kScatterMul;
extern const Op kScatterMax;
extern const Op kScatterMin;
// (x) {descending}: the stable order of the last axis. NaN is the greatest.
extern const Op kArgSort;
inline constexpr std::array kIndexingOps = {&kGather,     &kScatter,    &kScatterAdd, &kScatterMul,
                                            &kScatterMax, &kScatterMin, &kArgSort};
}  // namespace op

// These take indices of any integer type.
Value gather(Value x, Value indices, int64_t axis);
Value scatter(const Op& op, Value x, Value indices, Value updates, int64_t axis);
inline bool is_scatter(const Op& op) { return op.infer == op::kScatter.infer; }

// The same indices in [0, length). Running it fails if one is out of range.
Value checked_indices(Value indices, int64_t length);
// For each element of `indices`, the row-major position in `shape` of the element that has the same coordinates, but
// that index on `axis`.
Value positions_along(const Shape& shape, Value indices, int64_t axis);
// NumPy's take_along_axis and put_along_axis.
Value gather_along(Value x, Value indices, int64_t axis);
Value scatter_along(const Op& op, Value x, Value indices, Value updates, int64_t axis);

Value arg_sort(Value x, bool descending);

}  // namespace gradloom
