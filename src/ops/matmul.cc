#include "ops/matmul.h"

#include "ops/movement.h"
#include "ops/reduce.h"

namespace gradloom {
namespace {

Shape batch_of(const Shape& shape) { return sublist(shape, 0, std::ssize(shape) - 2); }

Types infer_matmul(const Signature& n) {
  const Type& a = n[0];
  const Type& b = n[1];
  check(a.dtype == b.dtype && a.dtype != DType::kBool, "expected numbers of one type");
  check(a.rank() >= 2 && a.rank() == b.rank() && batch_of(a.shape) == batch_of(b.shape),
        "expected matrices with the same leading axes");
  const auto rows = [](const Type& type, bool transposed) { return type.shape[type.rank() - (transposed ? 1 : 2)]; };
  const bool transpose_a = n.attributes[attr::kTransposeA];
  const bool transpose_b = n.attributes[attr::kTransposeB];
  check(rows(a, !transpose_a) == rows(b, transpose_b), "the first has {} columns, but the second has {} rows",
        rows(a, !transpose_a), rows(b, transpose_b));
  const Type bias = {a.dtype, {rows(b, !transpose_b)}};
  const Type result = {a.dtype, chain(batch_of(a.shape), Shape{rows(a, transpose_a)}, bias.shape)};
  check(n.operands.size() == 2 || n[2] == bias || n[2] == result, "the addend should be {} or {}", bias, result);
  return {result};
}

Values matmul_gradient(const Backward& n) {
  const Value a = n[0];
  const Value b = n[1];
  const bool ta = n.attributes[attr::kTransposeA];
  const bool tb = n.attributes[attr::kTransposeB];
  Values gradients = {ta ? product(b, tb, n.dy, true) : product(n.dy, false, b, !tb),
                      tb ? product(n.dy, true, a, ta) : product(a, !ta, n.dy, false)};
  if (n.operands.size() == 3) gradients.push_back(reduce_sum(n.dy, iota(0, n.dy.rank() - n[2].rank())));
  return gradients;
}

AxisLoops matmul_loops(const NodeSlots& n) {
  const int64_t row = n.rank(0) - 2;
  const int64_t ta = n.attributes[attr::kTransposeA] ? 1 : 0;
  const int64_t tb = n.attributes[attr::kTransposeB] ? 1 : 0;
  AxisLoops loops;
  for (const int64_t axis : iota(0, row)) loops.push_back({Ints(3, axis)});
  loops.push_back({{row + ta, AxisLoop::kWhole, row}});
  loops.push_back({{AxisLoop::kWhole, row + 1 - tb, row + 1}});
  if (n.result == 2) return chain(loops, AxisLoops{{{row + 1 - ta, row + tb, AxisLoop::kSummed}}});
  // An addend lies along the result's last axes. It must be added once, so the sum is not a loop.
  for (AxisLoop& loop : loops) {
    const int64_t axis = loop.axes[2] - (n.rank(3) - n.rank(2));
    loop.axes.insert(loop.axes.begin() + 2, axis < 0 ? AxisLoop::kWhole : axis);
  }
  return loops;
}

}  // namespace

const Op op::kMatmul = {
    .name = "matmul",
    .operands = {2, 3},
    .infer = infer_matmul,
    .gradient = matmul_gradient,
    .axes = {matmul_loops},
};

Value product(Value a, bool transpose_a, Value b, bool transpose_b) {
  return a.builder().add(op::kMatmul, {a, b}, {{attr::kTransposeA, transpose_a}, {attr::kTransposeB, transpose_b}});
}

Value matmul(Value a, Value b) {
  check(a.rank() > 0 && b.rank() > 0 && a.dim(-1) == b.dim(b.rank() == 1 ? 0 : -2),
        "cannot multiply {} by {}: the inner lengths differ", a.type(), b.type());
  if (b.rank() == 1) return reshape(matmul(a, unsqueeze(b, {1})), without(a.shape(), {a.rank() - 1}));
  if (a.rank() == 1) return reshape(matmul(unsqueeze(a, {0}), b), without(b.shape(), {b.rank() - 2}));
  if (b.rank() == 2) {  // one tall product, whose weight gradient is one product too
    const Value rows = reshape(a, {element_count(a.shape(), 0, a.rank() - 1), a.dim(-1)});
    return reshape(product(rows, false, b, false), chain(sublist(a.shape(), 0, a.rank() - 1), Shape{b.dim(1)}));
  }
  const Shape batch = broadcast_shapes(batch_of(a.shape()), batch_of(b.shape()));
  const auto batched = [&](Value x) { return broadcast_to(x, chain(batch, Shape{x.dim(-2), x.dim(-1)})); };
  const Value left = batched(a);
  return product(left, false, batched(b), false);
}

}  // namespace gradloom
