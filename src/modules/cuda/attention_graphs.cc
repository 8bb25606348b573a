#include "attention_graphs.h"

namespace gradloom::cuda {
namespace {

using Operand = OperationGraph::Operand;

// [batch, positions, heads, depth], seen as a matrix for each head, and as its transpose.
Layout by_head(const Shape& shape) { return Layout::dense(shape).permuted({0, 2, 1, 3}); }
Layout by_head_transposed(const Shape& shape) { return Layout::dense(shape).permuted({0, 2, 3, 1}); }

// `length` numbers for each query of each head.
Layout for_each_query(const Attention& a, int64_t length) { return Layout::dense({a.q[0], a.q[2], a.q[1], length}); }

Shape result_shape(const Attention& a) { return {a.q[0], a.q[1], a.q[2], a.v[3]}; }

Operand scores_of(OperationGraph& g, const Attention& a, const Operand& q, const Operand& kt, const Operand& scale) {
  Operand scaled = g.pointwise(CUDNN_POINTWISE_MUL, {g.matmul(q, kt, g.inner(for_each_query(a, a.k[1]))), scale});
  if (!a.mask) return scaled;
  const Layout mask = Layout::dense({(*a.mask)[0], (*a.mask)[1], a.q[1], a.k[1]});
  return g.pointwise(CUDNN_POINTWISE_ADD, {scaled, g.in_memory(mask, a.dtype)});
}

// result = x^T y, summed over the heads that share one of the result's.
void sum_over_queries(OperationGraph& g, const Operand& x, const Operand& y, const Operand& result, DType dtype) {
  const Operand xt = g.transpose(x, dtype);
  Shape each_head = result.layout.shape;
  each_head[1] = y.layout.shape[1];
  if (each_head == result.layout.shape) {
    g.matmul(xt, y, result);
  } else {
    g.reduce(CUDNN_REDUCE_TENSOR_ADD, g.matmul(xt, y, g.inner(Layout::dense(each_head), dtype)), result);
  }
}

}  // namespace

OperationGraph attention_graph(const Attention& attention) {
  const Attention& a = attention;
  const Layout column = for_each_query(a, 1);
  OperationGraph g;
  const Operand q = g.in_memory(by_head(a.q), a.dtype);
  const Operand kt = g.in_memory(by_head_transposed(a.k), a.dtype);
  const Operand v = g.in_memory(by_head(a.v), a.dtype);
  const Operand y = g.in_memory(by_head(result_shape(a)), a.dtype);
  const Operand statistics = g.in_memory(column, DType::kF32);
  const Operand scores = scores_of(g, a, q, kt, g.host_scalar());

  const Operand top = g.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, g.inner(column));
  const Operand powers = g.pointwise(CUDNN_POINTWISE_EXP, {g.pointwise(CUDNN_POINTWISE_SUB, {scores, top})});
  const Operand sum = g.reduce(CUDNN_REDUCE_TENSOR_ADD, powers, g.inner(column));
  g.pointwise(CUDNN_POINTWISE_ADD, {top, g.pointwise(CUDNN_POINTWISE_LOG, {sum})}, statistics);
  g.matmul(g.pointwise(CUDNN_POINTWISE_DIV, {powers, sum}, g.inner(scores.layout, a.dtype)), v, y);
  return g;
}

OperationGraph attention_gradient_graph(const Attention& attention) {
  const Attention& a = attention;
  const Layout column = for_each_query(a, 1);
  OperationGraph g;
  const Operand q = g.in_memory(by_head(a.q), a.dtype);
  const Operand kt = g.in_memory(by_head_transposed(a.k), a.dtype);
  const Operand vt = g.in_memory(by_head_transposed(a.v), a.dtype);
  const Operand y = g.in_memory(by_head(result_shape(a)), a.dtype);
  const Operand statistics = g.in_memory(column, DType::kF32);
  const Operand dy = g.in_memory(y.layout, a.dtype);
  const Operand dq = g.in_memory(q.layout, a.dtype);
  const Operand dk = g.in_memory(by_head(a.k), a.dtype);
  const Operand dv = g.in_memory(by_head(a.v), a.dtype);
  const Operand sums = g.in_memory(column, DType::kF32);
  const Operand one = g.host_scalar();  // where dropout would have its factor
  const Operand scale = g.host_scalar();

  const Operand weighted = g.pointwise(CUDNN_POINTWISE_MUL, {dy, y});
  g.pointwise(CUDNN_POINTWISE_MUL, {g.reduce(CUDNN_REDUCE_TENSOR_ADD, weighted, g.inner(column)), one}, sums);
  const Operand scores = scores_of(g, a, q, kt, scale);
  const Operand p = g.pointwise(CUDNN_POINTWISE_EXP, {g.pointwise(CUDNN_POINTWISE_SUB, {scores, statistics})});
  sum_over_queries(g, p, dy, dv, a.dtype);

  const Operand centred = g.pointwise(CUDNN_POINTWISE_SUB, {g.matmul(dy, vt, g.inner(scores.layout)), sums});
  const Operand dscores = g.pointwise(CUDNN_POINTWISE_MUL, {g.pointwise(CUDNN_POINTWISE_MUL, {centred, p}), scale});
  sum_over_queries(g, dscores, q, dk, a.dtype);
  // Straight into dq. The other form, through an f32 accumulator, adds atomically.
  g.matmul(dscores, g.transpose(kt, DType::kF32), dq);
  return g;
}

}  // namespace gradloom::cuda
