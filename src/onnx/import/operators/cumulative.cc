#include <cmath>

#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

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

Operators cumulative_operators() {
  return {{"CumProd", cumulative<cum_prod, 1>}, {"CumSum", cumulative<cum_sum, 0>}, {"LogCumSumExp", log_cum_sum_exp}};
}

}  // namespace gradloom::onnx
