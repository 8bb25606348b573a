// Operators that fold or accumulate along axes.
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

// Moves x `distance` places along the axis, and fills the places that it leaves.
Value delayed(Value x, int64_t axis, int64_t distance, double fill) {
  distance = std::min(distance, x.dim(axis));
  return pad(slice(x, axis, 0, x.dim(axis) - distance), axis, distance, 0, fill);
}

Value scanned(Value x, int64_t axis, double identity, Value (*combine)(Operand so_far, Operand next)) {
  const Value rows = move_axis(x, axis, 0);
  const Type row = row_type(rows.type());
  Builder body(x.builder().origin());
  const Values terms = body.inputs({row, row});
  const Value running = combine(terms[0], terms[1]);
  const ScanLayout layout = {.carried = 1, .scanned = 1, .length = rows.dim(0)};
  const Values results = x.builder().add_multiple(op::kScan, {full(x.builder(), row, identity), rows},
                                                  layout.attributes(), {make_region(body.finish({running, running}))});
  return move_axis(results[1], 0, axis);
}

// A scan multiplies and never divides, so its gradient is right where there are zeros.
Value cum_prod(Value x, int64_t axis) { return scanned(x, axis, 1, operator*); }

Value log_add_exp(Operand a, Operand b) {
  const Value is_rising = a < b;
  const Value high = select(is_rising, b, a);
  const Value low = select(is_rising, a, b);
  const Value are_one_infinity = equal(abs(high), INFINITY) & equal(high, low);
  return high + log1p(exp(select(are_one_infinity, 0, low - high)));
}

Results log_cum_sum_exp(Context& n) {
  return convert(scanned(at_least_f32(n[0]), n.axis(n[0].rank(), 0), -INFINITY, log_add_exp), n[0].dtype());
}

template <Value (*Accumulate)(Value x, int64_t axis), int Identity>
Results cumulative(Context& n) {
  const int64_t axis = normalize_axis(n.input_int(1), n[0].rank());
  const auto directed = [&](Value x) { return n.flag("reverse") ? reverse(x, axis) : x; };
  Value x = directed(at_least_f32(n[0]));
  if (n.flag("exclusive")) x = delayed(x, axis, 1, Identity);
  return convert(directed(Accumulate(x, axis)), n[0].dtype());
}

}  // namespace

Operators reduction_operators() {
  return {
      {"ArgMax", arg_extreme<arg_max>},
      {"ArgMin", arg_extreme<arg_min>},
      {"CumProd", cumulative<cum_prod, 1>},
      {"CumSum", cumulative<cum_sum, 0>},
      {"LogCumSumExp", log_cum_sum_exp},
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
