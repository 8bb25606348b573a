#include "ops/attention.h"

#include <cmath>

#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/softmax.h"

namespace gradloom {
namespace {

Type attended_type(const Signature& n, size_t mask_operand) {
  for (const Type& type : n.operands) {
    check(type.dtype == n[0].dtype && is_float(type.dtype) && type.rank() == 4, "expected floats with four axes");
  }
  const Shape& q = n[0].shape;
  const Shape& k = n[1].shape;
  const Shape& v = n[2].shape;
  check(k[0] == q[0] && k[3] == q[3] && k[2] > 0 && q[2] % k[2] == 0, "the keys do not fit the queries");
  check(sublist(v, 0, 3) == sublist(k, 0, 3), "the values do not fit the keys");
  if (mask_operand < n.operands.size()) {
    const Shape scores = {q[0], q[2], q[1], k[1]};
    const Shape& mask = n[mask_operand].shape;
    check(mask[3] == k[1] && broadcast_shapes(mask, scores) == scores, "the mask does not fit the scores");
  }
  n.attributes[attr::kScale];
  masking_of(n.attributes);
  return {n[0].dtype, {q[0], q[1], q[2], v[3]}};
}

// [batch, positions, shared heads, depth] to [batch, heads, positions, depth], and its transpose.
Value for_each_head(Value x, int64_t heads) {
  const Value repeated = broadcast(x, {x.dim(0), x.dim(1), x.dim(2), heads / x.dim(2), x.dim(3)}, {3});
  return swap_heads(reshape(repeated, {x.dim(0), x.dim(1), heads, x.dim(3)}));
}
Value sum_over_heads(Value dx, Value x) {
  return reduce_sum(reshape(swap_heads(dx), {x.dim(0), x.dim(1), x.dim(2), dx.dim(1) / x.dim(2), x.dim(3)}), {3});
}

Value probabilities(Value q, Value k, Value mask, const Attributes& attributes) {
  const Value scores = product(swap_heads(q), false, for_each_head(k, q.dim(2)), true) * attributes[attr::kScale];
  return masked_softmax(scores, mask, masking_of(attributes));
}

Value optional(const Values& operands, size_t index) { return index < operands.size() ? operands[index] : Value(); }

Values decompose_attention(const Values& operands, const Attributes& attributes) {
  const Value p = probabilities(operands[0], operands[1], optional(operands, 3), attributes);
  return {swap_heads(matmul(p, for_each_head(operands[2], p.dim(1))))};
}

Values decompose_attention_grad(const Values& operands, const Attributes& attributes) {
  const Value q = operands[0];
  const Value k = operands[1];
  const Value v = operands[2];
  const Value dy = swap_heads(operands[3]);
  const Value mask = optional(operands, 4);
  const Value p = probabilities(q, k, mask, attributes);
  Value dscores = softmax_gradient(p, product(dy, false, for_each_head(v, q.dim(2)), true)) * attributes[attr::kScale];
  if (mask && masking_of(attributes).hides) dscores = select(equal(mask, -INFINITY), 0, dscores);
  return {swap_heads(matmul(dscores, for_each_head(k, q.dim(2)))),
          sum_over_heads(product(dscores, true, swap_heads(q), false), k),
          sum_over_heads(product(p, true, dy, false), v)};
}

Values attention_gradient(const Backward& n) {
  if (n.operands.size() == 4 && n.wanted[3]) return {};  // a learned bias needs the scores' gradient whole
  const Values operands = chain(sublist(n.operands, 0, 3), Values{n.dy}, sublist(n.operands, 3));
  return n.dy.builder().add_multiple(op::kAttentionGrad, operands, n.attributes);
}

AxisLoops attention_loops(const NodeSlots& n) {
  AxisLoop batch = n.everywhere(0);
  AxisLoop heads = n.everywhere(2);
  heads.length = n.shape(1)[2];
  AxisLoop queries = n.everywhere(1);
  queries.axes[1] = queries.axes[2] = AxisLoop::kWhole;
  if (n.is(op::kAttentionGrad)) queries.axes[n.result + 1] = queries.axes[n.result + 2] = AxisLoop::kSummed;
  if (const size_t mask = n.is(op::kAttention) ? 3 : 4; mask < n.result) {
    batch.axes[mask] = n.shape(mask)[0] == 1 ? AxisLoop::kWhole : 0;
    heads.axes[mask] = n.shape(mask)[1] == 1 ? AxisLoop::kWhole : 1;
    queries.axes[mask] = n.shape(mask)[2] == 1 ? AxisLoop::kWhole : 2;
  }
  return {batch, heads, queries};
}

}  // namespace

const Op op::kAttention = {
    .name = "attention",
    .operands = {3, 4},
    .infer = [](const Signature& n) -> Types { return {attended_type(n, 3)}; },
    .gradient = attention_gradient,
    .decompose = decompose_attention,
    .axes = {attention_loops},
};

const Op op::kAttentionGrad = {
    .name = "attention_grad",
    .operands = {4, 5},
    .infer =
        [](const Signature& n) {
          check(n[3] == attended_type(n, 4), "expected a gradient of the result's type");
          return sublist(n.operands, 0, 3);
        },
    .decompose = decompose_attention_grad,
    .axes = {attention_loops},
};

Value attention(Value q, Value k, Value v, Value mask, double scale, Masking masking) {
  Attributes attributes = {{attr::kScale, scale}};
  if (masking.hides) attributes = attributes.with(attr::kHides, true);
  if (masking.guard != Masking::Guard::kBlind)
    attributes = attributes.with(attr::kGuard, static_cast<int64_t>(masking.guard));
  return q.builder().add(op::kAttention, mask ? Values{q, k, v, mask} : Values{q, k, v}, attributes);
}

// The guarded rows never reach the softmax, so that its gradient has no NaN either.
Value masked_softmax(Value scores, Value mask, Masking masking) {
  using enum Masking::Guard;
  if (mask) scores = scores + mask;
  if (mask && masking.hides) scores = select(equal(mask, -INFINITY), -INFINITY, scores);
  if (masking.guard == kNone || (masking.guard == kBlind && !mask)) return softmax(scores);
  const Value greatest = reduce_max(scores, {-1});
  Value is_guarded = masking.guard == kAll ? ~(abs(greatest) < INFINITY) : equal(greatest, -INFINITY);
  if (masking.guard == kBlind && mask.rank() > 0) is_guarded = is_guarded | equal(reduce_max(mask, {-1}), -INFINITY);
  is_guarded = spread_last(is_guarded, scores);
  return select(is_guarded, 0, softmax(select(is_guarded, 0, scores)));
}

Masking masking_of(const Attributes& attributes) {
  const int64_t guard = attributes.has(attr::kGuard) ? attributes[attr::kGuard] : 0;
  check(guard >= 0 && guard <= static_cast<int64_t>(Masking::Guard::kAll), "the guard {} is unknown", guard);
  return {attributes.has(attr::kHides) && attributes[attr::kHides], static_cast<Masking::Guard>(guard)};
}

Value swap_heads(Value x) { return transpose(x, {0, 2, 1, 3}); }

}  // namespace gradloom
