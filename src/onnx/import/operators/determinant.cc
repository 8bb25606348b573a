// Gaussian elimination as a scan. Pivots are sought in the whole matrix, so one is zero only when all that remains is
// zero. That makes the gradient right for singular matrices too.
#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

// In each matrix, exchanges the first row or column with the one that `index` names.
Value swap_with_first(Value matrices, Value index, int64_t axis) {
  const Value here = coordinates(matrices.builder(), matrices.shape(), axis);
  const Value there = broadcast_along(index, matrices.shape(), 0);
  const Value others = select(equal(here, there), 0, here);
  return gather_along(matrices, select(equal(here, 0), there, others), axis);
}

// Eliminates a row and a column of [count, order, order] matrices. What remains moves to the top left, and the zeros
// that keep its shape are never chosen, since the first of equal pivots wins.
Values eliminate(Value matrices, Value determinants) {
  const int64_t count = matrices.dim(0);
  const int64_t order = matrices.dim(1);
  const Value position = arg_max(reshape(abs(matrices), {count, order * order}), 1);
  const Value row = position / static_cast<double>(order);
  const Value column = position % static_cast<double>(order);
  const Value swapped = swap_with_first(swap_with_first(matrices, row, 1), column, 2);
  const Value keeps_sign = equal(sign(row), sign(column));

  const Value top = slice(swapped, 1, 0, 1);
  const Value below = slice(swapped, 1, 1, order);
  const Value pivot = slice(top, 2, 0, 1);
  const Value multiples = slice(below, 2, 0, 1) / select(equal(pivot, 0), 1, pivot);
  const Value cancelled = multiples * slice(top, 2, 1, order);
  const Value rest = slice(below, 2, 1, order) - cancelled;
  const Value product = determinants * reshape(pivot, {count});
  return {pad(pad(rest, 1, 0, 1), 2, 0, 1), select(keeps_sign, product, -product)};
}

Results determinant(Context& n) {
  const Value x = at_least_f32(n[0]);
  check(is_float(x.dtype()) && x.rank() >= 2 && x.dim(-1) == x.dim(-2), "expected square matrices of floats, found {}",
        n[0].type());
  const int64_t order = x.dim(-1);
  const Shape batch = sublist(x.shape(), 0, x.rank() - 2);
  if (x.size() == 0) return full(n.builder(), {n[0].dtype(), batch}, 1);

  const int64_t count = element_count(batch);
  const Values start = {reshape(x, {count, order, order}), full(n.builder(), {x.dtype(), {count}}, 1)};
  Builder body(n.builder().origin());
  const Values state = body.inputs(types_of(start));
  const Values end = n.builder().add_multiple(op::kScan, start, ScanLayout{.carried = 2, .length = order}.attributes(),
                                              {make_region(body.finish(eliminate(state[0], state[1])))});
  return convert(reshape(end[1], batch), n[0].dtype());
}

}  // namespace

Operators determinant_operators() { return {{"Det", determinant}}; }

}  // namespace gradloom::onnx
