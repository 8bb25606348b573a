#include "ops/indexing.h"

#include "ops/constant.h"
#include "ops/elementwise.h"
#include "ops/factor_gradients.h"
#include "ops/movement.h"

namespace gradloom {
namespace {

// Gathering a tensor by itself doubles its axes, which no other operator does without spelling them out.
constexpr int64_t kMaxGatheredRank = 64;

Type gathered_type(const Signature& n) {
  const int64_t axis = n.attributes[attr::kAxis];
  check_axis(n[0], axis);
  check(n[1].dtype == DType::kI64, "the indices should hold i64");
  check(n[0].rank() - 1 + n[1].rank() <= kMaxGatheredRank, "the result is past the limit of {} axes", kMaxGatheredRank);
  return {n[0].dtype, chain(sublist(n[0].shape, 0, axis), n[1].shape, sublist(n[0].shape, axis + 1))};
}

Types infer_scatter(const Signature& n) {
  const Type expected = gathered_type(n);
  check(n[2] == expected, "the updates should be {}", expected);
  check(scalar_loop(n.op.scalar, n[0].dtype, n[0].dtype) != nullptr, "it is not defined on {}", n[0].dtype);
  return {n[0]};
}

// A plain scatter combines by "converting" the update, which copies it.
// Where the indexed axis is split, each rank takes or adds only the rows that it has.
AxisLoops indexing_loops(const NodeSlots& n) {
  const int64_t indexed = n.attributes[attr::kAxis];
  const bool gathers = n.is(op::kGather);
  const bool adds = n.is(op::kScatterAdd);
  AxisLoops loops;
  for (const int64_t axis : without(iota(0, n.rank(0)), {indexed})) {
    const int64_t moved = axis < indexed ? axis : axis + n.rank(1) - 1;
    loops.push_back({gathers ? Ints{axis, AxisLoop::kWhole, moved} : Ints{axis, AxisLoop::kWhole, moved, axis}});
  }
  if (gathers) loops.push_back({.axes = {indexed, AxisLoop::kWhole, AxisLoop::kSummed}, .is_one_run = true});
  if (adds) loops.push_back({.axes = {indexed, AxisLoop::kWhole, AxisLoop::kWhole, indexed}, .is_one_run = true});
  for (const int64_t axis : iota(0, n.rank(1))) {
    if (gathers) loops.push_back({{AxisLoop::kWhole, axis, indexed + axis}});
    if (adds) loops.push_back({{AxisLoop::kSummed, axis, indexed + axis, AxisLoop::kSummed}});
  }
  return loops;
}

constexpr Op scatter_op(std::string_view name, ScalarOp combine, GradientRule gradient) {
  return {name, {3}, infer_scatter, gradient, nullptr, OpKind::kOther, combine, 0, {indexing_loops}};
}

// Gathers and scatters by the indices of the node being differentiated.
Value take(const Backward& n, Value x) { return gather(x, n[1], n.attributes[attr::kAxis]); }
Value put(const Backward& n, const Op& op, Value x, Value updates) {
  return scatter(op, x, n[1], updates, n.attributes[attr::kAxis]);
}

// Of the updates to one element, only the last reaches the result.
Values replace_gradient(const Backward& n) {
  Builder& builder = n.dy.builder();
  const Value update = positions(builder, n[2].shape());
  const Value last = take(n, put(n, op::kScatter, full(builder, {DType::kI64, n.x.shape()}, 0), update));
  return {put(n, op::kScatter, n.dy, zeros_like(n[2])), {}, select(equal(update, last), take(n, n.dy), 0)};
}

Values scatter_extremum_gradient(const Backward& n) {
  const Value x_wins = convert(equal(n.x, n.y), n.x.dtype());
  const Value update_wins = convert(equal(n[2], take(n, n.y)), n.x.dtype());
  const Value share = n.dy / put(n, op::kScatterAdd, x_wins, update_wins);
  return {x_wins * share, {}, update_wins * take(n, share)};
}

Values scatter_product_gradient(const Backward& n) {
  const auto product = [&](Value updates) { return take(n, n.dy * put(n, op::kScatterMul, n.x, updates)); };
  const auto sum = [&](Value updates) { return take(n, put(n, op::kScatterAdd, zeros_like(n.x), updates)); };
  return {put(n, op::kScatterMul, n.dy, n[2]), {}, factor_gradients(n[2], product, sum)};
}

Value as_indices(Value indices) {
  check(is_integer(indices.dtype()), "indices should be integers, found {}", indices.type());
  return convert(indices, DType::kI64);
}

}  // namespace

const Op op::kGather = {
    .name = "gather",
    .operands = {2},
    .infer = [](const Signature& n) -> Types { return {gathered_type(n)}; },
    .gradient = [](const Backward& n) -> Values { return {put(n, op::kScatterAdd, zeros_like(n.x), n.dy)}; },
    .axes = {indexing_loops, AxisOrder::kAny},
};

const Op op::kScatter = scatter_op("scatter", ScalarOp::kConvert, replace_gradient);
const Op op::kScatterAdd =
    scatter_op("scatter_add", ScalarOp::kAdd, [](const Backward& n) -> Values { return {n.dy, {}, take(n, n.dy)}; });
const Op op::kScatterMul = scatter_op("scatter_mul", ScalarOp::kMul, scatter_product_gradient);
const Op op::kScatterMax = scatter_op("scatter_max", ScalarOp::kMax, scatter_extremum_gradient);
const Op op::kScatterMin = scatter_op("scatter_min", ScalarOp::kMin, scatter_extremum_gradient);

const Op op::kArgSort = {
    .name = "arg_sort",
    .operands = {1},
    .infer = [](const Signature& n) -> Types {
      check_axis(n[0], 0);
      n.attributes[attr::kDescending];
      return {{DType::kI64, n[0].shape}};
    },
    .gradient = no_gradient,
    .axes = kEachRow,
};

Value gather(Value x, Value indices, int64_t axis) {
  return x.builder().add(op::kGather, {x, as_indices(indices)}, {{attr::kAxis, axis}});
}

Value scatter(const Op& op, Value x, Value indices, Value updates, int64_t axis) {
  return x.builder().add(op, {x, as_indices(indices), updates}, {{attr::kAxis, axis}});
}

Value checked_indices(Value indices, int64_t length) {
  return gather(positions(indices.builder(), {length}), indices, 0);
}

Value positions_along(const Shape& shape, Value indices, int64_t axis) {
  check(indices.rank() == std::ssize(shape), "the indices {} do not fit the shape {}", indices.type(),
        to_string(shape));
  const Ints strides = dense_strides(shape);
  Value position = checked_indices(indices, shape.at(axis)) * static_cast<double>(strides[axis]);
  for (const int64_t other : without(iota(0, indices.rank()), {axis})) {
    check(indices.dim(other) <= shape[other], "the indices {} exceed the shape {}", indices.type(), to_string(shape));
    position = position + coordinates(indices.builder(), indices.shape(), other) * static_cast<double>(strides[other]);
  }
  return position;
}

Value gather_along(Value x, Value indices, int64_t axis) {
  return gather(reshape(x, {x.size()}), positions_along(x.shape(), indices, axis), 0);
}

Value scatter_along(const Op& op, Value x, Value indices, Value updates, int64_t axis) {
  return reshape(scatter(op, reshape(x, {x.size()}), positions_along(x.shape(), indices, axis), updates, 0), x.shape());
}

Value arg_sort(Value x, bool descending) {
  return x.builder().add(op::kArgSort, {x}, {{attr::kDescending, descending}});
}

}  // namespace gradloom
