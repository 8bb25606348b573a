// Operators that rearrange elements without arithmetic. The functions add no node where nothing would change.
#pragma once

#include "ir/op.h"

namespace gradloom {

namespace op {
extern const Op kReshape;    // (x) {shape}
extern const Op kTranspose;  // (x) {permutation}: axis i of the result is axis permutation[i] of x
extern const Op kBroadcast;  // (x) {shape, axes}: x repeated along the result's `axes`, which are new
extern const Op kSlice;      // (x) {shape, starts, steps}: result[i] = x[starts + i * steps]; a step may be negative
extern const Op kPad;        // (x, fill) {shape, starts, steps}: result[starts + i * steps] = x[i], the rest is `fill`
extern const Op kConcat;     // (x...) {axis}
inline constexpr std::array kMovementOps = {&kReshape, &kTranspose, &kBroadcast, &kSlice, &kPad, &kConcat};
}  // namespace op

Value reshape(Value x, const Shape& shape);
// Adds or drops axes of length one. For unsqueeze, `axes` are the result's.
Value unsqueeze(Value x, Ints axes);
Value squeeze(Value x, const Ints& axes);

Value transpose(Value x, const Ints& permutation);
// Negative axes count from the end.
Value move_axis(Value x, int64_t from, int64_t to);
// Swaps the last two axes.
inline Value matrix_transpose(Value x) { return move_axis(x, -1, -2); }

Value broadcast(Value x, const Shape& shape, const Ints& new_axes);
// By NumPy's rule.
Value broadcast_to(Value x, const Shape& shape);
Shape broadcast_shapes(const Shape& a, const Shape& b);
// Lays a vector along one axis of `shape`.
Value broadcast_along(Value vector, const Shape& shape, int64_t axis);

Value slice(Value x, const Shape& shape, const Ints& starts, const Ints& steps);
// Positions [begin, end) of one axis.
Value slice(Value x, int64_t axis, int64_t begin, int64_t end);
Value reverse(Value x, int64_t axis);

Value pad(Value x, Value fill, const Shape& shape, const Ints& starts, const Ints& steps);
// Adds `before` and `after` elements on one axis.
Value pad(Value x, int64_t axis, int64_t before, int64_t after, double fill = 0);

Value concat(const Values& parts, int64_t axis);

// A reshape, a transpose, a broadcast or a slice.
inline bool is_view(const Node& node) { return node.op->kind == OpKind::kStrided || node.is(op::kReshape); }

// Type rules' checks.
void check_axis(const Type& type, int64_t axis);
void check_ascending_axes(const Ints& axes, int64_t rank);

}  // namespace gradloom
