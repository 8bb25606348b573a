#include <cmath>

#include "onnx/format/torch_call.h"
#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

Value keeping_axes(const Context& n, Value reduced, const Ints& axes) {
  return n.flag("keepdims", true) ? unsqueeze(reduced, axes) : reduced;
}

template <Value (*Reduce)(Value x, const Ints& axes)>
Results reduction(Context& n) {
  const Value x = n[0];
  Ints axes = normalize_axes(n.moved_ints("axes", 1).value_or(Ints()), x.rank());
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  if (!n.flag("noop_with_empty_axes") && axes.empty()) axes = iota(0, x.rank());
  return keeping_axes(n, convert(Reduce(at_least_f32(x), axes), x.dtype()), axes);
}

// Along an axis, PyTorch's max and min give the whole gradient to the element whose index they return. Its amax and
// amin, which become the same node, share it among ties.
template <Value (*Reduce)(Value x, const Ints& axes), Value (*Find)(Value x, int64_t axis)>
Results extreme(Context& n) {
  const TorchCall call = torch_call(n.node());
  const Ints axes = normalize_axes(n.moved_ints("axes", 1).value_or(Ints()), n[0].rank());
  if (!call.is({"max", "min"}) || call.overload != "dim" || axes.size() != 1) return reduction<Reduce>(n);
  n.flag("noop_with_empty_axes");  // it has axes
  return keeping_axes(n, squeeze(gather_along(n[0], unsqueeze(Find(n[0], axes[0]), axes), axes[0]), axes), axes);
}

Value l1_norm(Value x, const Ints& axes) { return reduce_sum(abs(x), axes); }
Value sum_of_squares(Value x, const Ints& axes) { return reduce_sum(square(x), axes); }
Value l2_norm(Value x, const Ints& axes) { return guarded_root(sum_of_squares(as_real(x), axes)); }
Value log_sum(Value x, const Ints& axes) { return log(reduce_sum(as_real(x), axes)); }

Value log_sum_exp(Value x, const Ints& axes) {
  x = as_real(x);
  const Value greatest = stop_gradient(reduce_max(x, axes));
  const Value shift = select(equal(abs(greatest), INFINITY), 0, greatest);
  return log_sum(exp(x - unsqueeze(shift, axes)), axes) + shift;
}

template <Value (*Find)(Value x, int64_t axis)>
Results arg_extreme(Context& n) {
  const Value x = n[0];
  const int64_t axis = n.axis(x.rank(), 0);
  check(x.dim(axis) > 0, "the axis {} of {} is empty", axis, x.type());
  const auto last = static_cast<double>(x.dim(axis) - 1);
  return keeping_axes(n, n.flag("select_last_index") ? last - Find(reverse(x, axis), axis) : Find(x, axis), {axis});
}

}  // namespace

Operators reduction_operators() {
  return {
      {"ArgMax", arg_extreme<arg_max>},
      {"ArgMin", arg_extreme<arg_min>},
      {"ReduceL1", reduction<l1_norm>},
      {"ReduceL2", reduction<l2_norm>},
      {"ReduceLogSum", reduction<log_sum>},
      {"ReduceLogSumExp", reduction<log_sum_exp>},
      {"ReduceMax", extreme<reduce_max, arg_max>},
      {"ReduceMean", reduction<reduce_mean>},
      {"ReduceMin", extreme<reduce_min, arg_min>},
      {"ReduceProd", reduction<reduce_prod>},
      {"ReduceSum", reduction<reduce_sum>},
      {"ReduceSumSquare", reduction<sum_of_squares>},
  };
}

}  // namespace gradloom::onnx
