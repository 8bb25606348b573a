#include "ops/reduce.h"

#include <algorithm>

#include "ops/constant.h"
#include "ops/elementwise.h"
#include "ops/factor_gradients.h"
#include "ops/movement.h"

namespace gradloom {
namespace {

Types infer_reduction(const Signature& n) {
  const Ints& axes = n.attributes[attr::kAxes];
  check_ascending_axes(axes, n[0].rank());
  check(scalar_loop(n.op.scalar, n[0].dtype, n[0].dtype) != nullptr, "it is not defined on {}", n[0].dtype);
  return {{n[0].dtype, without(n[0].shape, axes)}};
}

AxisLoops reduction_loops(const NodeSlots& n) {
  AxisLoops loops;
  int64_t kept = 0;
  for (const int64_t axis : iota(0, n.rank(0))) {
    const bool is_folded = contains(n.attributes[attr::kAxes], axis);
    if (!is_folded || n.is(op::kReduceSum)) loops.push_back({{axis, is_folded ? AxisLoop::kSummed : kept++}});
  }
  return loops;
}

AxisLoops cum_sum_loops(const NodeSlots& n) {
  return n.everywhere(without(iota(0, n.rank(0)), {n.attributes[attr::kAxis]}));
}

constexpr Op reduction(std::string_view name, ScalarOp combine, GradientRule gradient) {
  return {name,     {1},     infer_reduction,
          gradient, nullptr, OpKind::kReduction,
          combine,  0,       {reduction_loops, AxisOrder::kAny}};
}

Value spread(Value reduced, const Backward& n) { return broadcast(reduced, n.x.shape(), n.attributes[attr::kAxes]); }

Values reduce_extremum_gradient(const Backward& n) {
  const Value is_extreme = equal(n.x, spread(n.y, n));
  const Value ties = reduce_sum(convert(is_extreme, n.x.dtype()), n.attributes[attr::kAxes]);
  // An empty row has no extreme, and dividing by that count would put NaN in the second derivative.
  return {select(is_extreme, spread(n.dy / maximum(ties, 1), n), 0)};
}

Values reduce_product_gradient(const Backward& n) {
  const Ints& axes = n.attributes[attr::kAxes];
  const auto product = [&](Value x) { return spread(n.dy * reduce_prod(x, axes), n); };
  const auto sum = [&](Value x) { return spread(reduce_sum(x, axes), n); };
  return {factor_gradients(n.x, product, sum)};
}

Value arg_extreme(const Op& op, Value x, int64_t axis) {
  if (axis < 0) axis += x.rank();
  const Value is_extreme = equal(x, broadcast(reduce(op, x, {axis}), x.shape(), {axis})) | is_nan(x);
  const Value index = coordinates(x.builder(), x.shape(), axis);
  return reduce_min(select(is_extreme, index, static_cast<double>(x.dim(axis))), {axis});
}

}  // namespace

const Op op::kReduceSum =
    reduction("reduce_sum", ScalarOp::kAdd, [](const Backward& n) { return Values{spread(n.dy, n)}; });
const Op op::kReduceProd = reduction("reduce_prod", ScalarOp::kMul, reduce_product_gradient);
const Op op::kReduceMax = reduction("reduce_max", ScalarOp::kMax, reduce_extremum_gradient);
const Op op::kReduceMin = reduction("reduce_min", ScalarOp::kMin, reduce_extremum_gradient);

const Op op::kCumSum = {
    .name = "cum_sum",
    .operands = {1},
    .infer = [](const Signature& n) -> Types {
      check_axis(n[0], n.attributes[attr::kAxis]);
      check(n[0].dtype != DType::kBool, "it is not defined on bool");
      return {n[0]};
    },
    .gradient = [](const Backward& n) -> Values {
      const int64_t axis = n.attributes[attr::kAxis];
      return {reverse(cum_sum(reverse(n.dy, axis), axis), axis)};
    },
    .axes = {cum_sum_loops, AxisOrder::kAny},
};

Value reduce(const Op& op, Value x, Ints axes) {
  for (int64_t& axis : axes) axis += axis < 0 ? x.rank() : 0;
  std::ranges::sort(axes);
  return axes.empty() ? x : x.builder().add(op, {x}, {{attr::kAxes, std::move(axes)}});
}

Value reduce_mean(Value x, const Ints& axes) {
  // A count, or a sum, can be more than 16 bits hold.
  if (is_half(x.dtype())) return convert(reduce_mean(convert(x, DType::kF32), axes), x.dtype());
  const Value sum = reduce_sum(x, axes);
  const int64_t count = sum.size() == 0 ? 1 : x.size() / sum.size();
  return sum / static_cast<double>(count);
}

Value spread_last(Value reduced, Value like) { return broadcast(reduced, like.shape(), {like.rank() - 1}); }

Value arg_max(Value x, int64_t axis) { return arg_extreme(op::kReduceMax, x, axis); }
Value arg_min(Value x, int64_t axis) { return arg_extreme(op::kReduceMin, x, axis); }

Value cum_sum(Value x, int64_t axis) { return x.builder().add(op::kCumSum, {x}, {{attr::kAxis, axis}}); }

}  // namespace gradloom
