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

class AttentionWriter {
 public:
  explicit AttentionWriter(const Attention& attention) : a_(attention), column_(for_each_query(attention, 1)) {}

  OperationGraph forward() && {
    const Operand q = g_.in_memory(by_head(a_.q), a_.dtype);
    const Operand kt = g_.in_memory(by_head_transposed(a_.k), a_.dtype);
    const Operand v = g_.in_memory(by_head(a_.v), a_.dtype);
    take_mask();
    const Operand y = g_.in_memory(by_head(result_shape(a_)), a_.dtype);
    const Operand statistics = g_.in_memory(column_, DType::kF32);
    take_numbers();
    const Operand scores = scores_of(q, kt);

    const Operand top = g_.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, g_.inner(column_));
    const Operand powers = g_.pointwise(CUDNN_POINTWISE_EXP, {g_.pointwise(CUDNN_POINTWISE_SUB, {scores, top})});
    const Operand sum = g_.reduce(CUDNN_REDUCE_TENSOR_ADD, powers, g_.inner(column_));
    g_.pointwise(CUDNN_POINTWISE_ADD, {top, g_.pointwise(CUDNN_POINTWISE_LOG, {sum})}, statistics);
    const Operand p = g_.pointwise(CUDNN_POINTWISE_DIV, {powers, sum}, g_.inner(scores.layout, a_.dtype));
    g_.matmul(p, v, y, {.rows = queries_, .depth = keys_});
    return std::move(g_);
  }

  OperationGraph backward() && {
    const Operand q = g_.in_memory(by_head(a_.q), a_.dtype);
    const Operand kt = g_.in_memory(by_head_transposed(a_.k), a_.dtype);
    const Operand vt = g_.in_memory(by_head_transposed(a_.v), a_.dtype);
    const Operand dy = g_.in_memory(by_head(result_shape(a_)), a_.dtype);
    const Operand y = g_.in_memory(dy.layout, a_.dtype);
    const Operand statistics = g_.in_memory(column_, DType::kF32);
    take_mask();
    const Operand dq = g_.in_memory(q.layout, a_.dtype);
    const Operand dk = g_.in_memory(by_head(a_.k), a_.dtype);
    const Operand dv = g_.in_memory(by_head(a_.v), a_.dtype);
    take_numbers();
    const Operand one = g_.host_scalar();  // where dropout would have its factor
    const Operand sums = g_.in_memory(column_, DType::kF32);

    const Operand weighted = g_.pointwise(CUDNN_POINTWISE_MUL, {dy, y});
    g_.pointwise(CUDNN_POINTWISE_MUL, {g_.reduce(CUDNN_REDUCE_TENSOR_ADD, weighted, g_.inner(column_)), one}, sums);
    // The statistics are read with no regard to the padding, so it is hidden once more.
    const Operand logs = without_padding(g_.pointwise(CUDNN_POINTWISE_SUB, {scores_of(q, kt), statistics}));
    const Operand p = g_.pointwise(CUDNN_POINTWISE_EXP, {logs});
    sum_over_queries(p, dy, dv);

    const Operand dp = g_.matmul(dy, vt, g_.inner(p.layout), {.rows = queries_, .columns = keys_});
    const Operand centred = g_.pointwise(CUDNN_POINTWISE_SUB, {dp, sums});
    const Operand dscores =
        g_.pointwise(CUDNN_POINTWISE_MUL, {g_.pointwise(CUDNN_POINTWISE_MUL, {centred, p}), *scale_});
    sum_over_queries(dscores, q, dk);
    // Straight into dq. The other form, through an f32 accumulator, adds atomically.
    g_.matmul(dscores, g_.transpose(kt, DType::kF32), dq, {.rows = queries_, .depth = keys_});
    return std::move(g_);
  }

 private:
  void take_mask() {
    if (!a_.bias) return;
    Shape padded = *a_.bias;
    padded.back() = round_up(padded.back(), Attention::kRowGrain);
    bias_ = g_.in_memory({*a_.bias, dense_strides(padded)}, a_.dtype);
    queries_ = g_.in_memory(Layout::dense({a_.q[0], 1, 1, 1}), DType::kI32);
    keys_ = g_.in_memory(queries_->layout, DType::kI32);
  }

  void take_numbers() {
    scale_ = g_.host_scalar();
    if (a_.bias || a_.is_causal) hidden_ = g_.host_scalar();
  }

  Operand compare(cudnnPointwiseMode_t mode, const Operand& a, const Operand& b) {
    return g_.pointwise(mode, {a, b}, g_.inner(a.layout, DType::kBool), DType::kBool);
  }

  Operand without_padding(const Operand& scores) {
    if (!a_.bias) return scores;
    const Operand rows = g_.positions(scores, 2), columns = g_.positions(scores, 3);
    const Operand is_query = compare(CUDNN_POINTWISE_CMP_LT, rows, *queries_);
    const Operand is_key = compare(CUDNN_POINTWISE_CMP_LT, columns, *keys_);
    return g_.pointwise(CUDNN_POINTWISE_BINARY_SELECT,
                        {scores, *hidden_, compare(CUDNN_POINTWISE_LOGICAL_AND, is_query, is_key)});
  }

  Operand scores_of(const Operand& q, const Operand& kt) {
    Operand scores = g_.matmul(q, kt, g_.inner(for_each_query(a_, a_.k[1])), {.rows = queries_, .columns = keys_});
    scores = g_.pointwise(CUDNN_POINTWISE_MUL, {scores, *scale_});
    if (bias_) scores = without_padding(g_.pointwise(CUDNN_POINTWISE_ADD, {scores, *bias_}));
    if (!a_.is_causal) return scores;
    const Operand rows = g_.positions(scores, 2), columns = g_.positions(scores, 3);
    return g_.pointwise(CUDNN_POINTWISE_BINARY_SELECT,
                        {scores, *hidden_, compare(CUDNN_POINTWISE_CMP_GE, rows, columns)});
  }

  // result = x^T y, summed over the heads that share one of the result's.
  void sum_over_queries(const Operand& x, const Operand& y, const Operand& result) {
    const Operand xt = g_.transpose(x, a_.dtype);
    const OperationGraph::Lengths lengths = {.rows = keys_, .depth = queries_};
    Shape each_head = result.layout.shape;
    each_head[1] = y.layout.shape[1];
    if (each_head == result.layout.shape) {
      g_.matmul(xt, y, result, lengths);
    } else {
      g_.reduce(CUDNN_REDUCE_TENSOR_ADD, g_.matmul(xt, y, g_.inner(Layout::dense(each_head), a_.dtype), lengths),
                result);
    }
  }

  const Attention& a_;
  Layout column_;
  OperationGraph g_;
  std::optional<Operand> bias_, queries_, keys_, scale_, hidden_;
};

}  // namespace

OperationGraph attention_graph(const Attention& attention) {
  return attention.is_gradient ? AttentionWriter(attention).backward() : AttentionWriter(attention).forward();
}

}  // namespace gradloom::cuda
