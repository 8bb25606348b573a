#include "cuda/host/libraries.h"

#include <cmath>
#include <cstring>

#include "ops/ops.h"
#include "reference/evaluate.h"

namespace gradloom::test {
namespace {

// They need none, but spoil it as a library would.
constexpr int64_t kScratchBytes = 1000;

Value widened_input(Builder& builder, DType dtype, const Shape& shape) {
  return convert(builder.input({dtype, shape}), DType::kF64);
}

Graph giving(Builder& builder, Values results, DType dtype) {
  for (Value& result : results) result = convert(result, dtype);
  return builder.finish(results);
}

// cuDNN's formulas, on [batch, heads, positions, depth]. It adds the bias in f32, so -inf does not hide every score.
class FlashAttention {
 public:
  explicit FlashAttention(const cuda::Attention& a) : a_(a), scores_({a.q[0], a.q[2], a.q[1], a.k[1]}) {}

  Graph run() {
    const Value q = heads(a_.q), k = heads(a_.k), v = heads(a_.v);
    const Shape result = {a_.q[0], a_.q[1], a_.q[2], a_.v[3]};
    if (!a_.is_gradient) {
      const Value scores = scores_of(q, k), top = reduce_max(scores, {3});
      const Value statistics = top + log(reduce_sum(exp(scores - each_key(top)), {3}));
      const Value y = product(exp(scores - each_key(statistics)), false, v, false);
      return builder_.finish({stored(y, result), convert(statistics, DType::kF32)});
    }
    const Value dy = heads(result), y = heads(result);
    const Value statistics = widened_input(builder_, DType::kF32, sublist(scores_, 0, 3));
    const Value p = exp(scores_of(q, k) - each_key(statistics));
    const Value dscores = p * (product(dy, false, v, true) - each_key(reduce_sum(dy * y, {3}))) * a_.scale;
    return builder_.finish({stored(product(dscores, false, k, false), a_.q),
                            stored(spoil_padding(product(dscores, true, q, false)), a_.k),
                            stored(spoil_padding(product(p, true, dy, false)), a_.v)});
  }

 private:
  Shape grouped(const Shape& shape) const { return {shape[0], shape[2], a_.q[2] / shape[2], shape[1], shape[3]}; }

  Value heads(const Shape& shape) {
    const Value x = transpose(widened_input(builder_, a_.dtype, shape), {0, 2, 1, 3});
    return reshape(broadcast(x, grouped(shape), {2}), {shape[0], a_.q[2], shape[1], shape[3]});
  }

  Value stored(Value x, const Shape& shape) const {
    return convert(transpose(reduce_sum(reshape(x, grouped(shape)), {2}), {0, 2, 1, 3}), a_.dtype);
  }

  Value each_key(Value x) const { return broadcast(x, scores_, {3}); }
  Value is_key(const Shape& shape, int axis) {
    return coordinates(builder_, shape, axis) < broadcast_along(keys_, shape, 0);
  }
  Value spoil_padding(Value x) { return a_.bias ? select(is_key(x.shape(), 2), x, full(builder_, x.type(), NAN)) : x; }

  Value scores_of(Value q, Value k) {
    Value scores = convert(product(q, false, k, true) * a_.scale, DType::kF32);
    const Value hidden = full(builder_, scores.type(), std::numeric_limits<float>::lowest());
    if (a_.bias) {
      const Shape padded = chain(sublist(*a_.bias, 0, 3), Shape{round_up(a_.k[1], cuda::Attention::kRowGrain)});
      const Value bias = slice(builder_.input({a_.dtype, padded}), *a_.bias, Ints(4), Ints(4, 1));
      builder_.input({DType::kI32, {a_.q[0]}});
      keys_ = convert(builder_.input({DType::kI32, {a_.q[0]}}), DType::kI64);
      scores = select(is_key(scores_, 3), scores + broadcast_to(convert(bias, DType::kF32), scores_), hidden);
    }
    if (a_.is_causal)
      scores = select(coordinates(builder_, scores_, 2) < coordinates(builder_, scores_, 3), hidden, scores);
    return convert(scores, DType::kF64);
  }

  const cuda::Attention& a_;
  Shape scores_;
  Builder builder_;
  Value keys_;
};

}  // namespace

cuda::LibraryCall call_of(Graph library) {
  const cuda::Call call = [graph = make_region(std::move(library))](std::span<void* const> pointers) {
    check(pointers.size() == graph->inputs.size() + graph->outputs.size() + 1, "a library got {} pointers",
          pointers.size());
    std::memset(pointers.back(), 0xff, kScratchBytes);
    auto pointer = pointers.begin();
    reference::Tensors inputs;
    for (const Type& type : graph->types(graph->inputs)) {
      std::memcpy(inputs.emplace_back(uninitialized(type)).data(), *pointer++, type.bytes());
    }
    for (const Tensor& output : reference::evaluate(*graph, inputs))
      std::memcpy(*pointer++, output.data(), output.bytes());
  };
  return {call, kScratchBytes};
}

Graph library_for(const cuda::Product& p) {
  Builder builder;
  const auto factor = [&](int64_t rows, int64_t columns, bool is_transposed) {
    return widened_input(builder, p.factors,
                         is_transposed ? Shape{p.batch, columns, rows} : Shape{p.batch, rows, columns});
  };
  const Value a = factor(p.rows, p.depth, p.transpose_a);
  const Value b = factor(p.depth, p.columns, p.transpose_b);
  Value c = product(a, p.transpose_a, b, p.transpose_b);
  if (p.addend != cuda::Product::Addend::kNone) {
    c = c + widened_input(builder, p.result, p.addend == cuda::Product::Addend::kRow ? Shape{p.columns} : c.shape());
  }
  using enum cuda::Product::Epilogue;
  Values results = {p.epilogue == kRelu ? relu(c) : c};
  if (p.epilogue == kGelu || p.epilogue == kGeluAndArgument)
    results = {builder.add(elementwise_op(ScalarOp::kGeluTanh), {c})};
  if (p.epilogue == kGeluAndArgument) results.push_back(c);
  if (p.epilogue == kSumsOfA) results.push_back(reduce_sum(a, {p.transpose_a ? 1 : 2}));
  if (p.epilogue == kSumsOfB) results.push_back(reduce_sum(b, {p.transpose_b ? 2 : 1}));
  return giving(builder, results, p.result);
}

Graph library_for(const cuda::Convolution& c) {
  using enum cuda::Convolution::Pass;
  Builder builder;
  const Value first = widened_input(builder, c.dtype, c.pass == kInputGradient ? c.y : c.x);
  const Value second = widened_input(builder, c.dtype, c.pass == kWeightGradient ? c.y : c.w);
  if (c.pass == kForward) {
    return giving(builder, {conv(first, move_axis(second, -1, 1), c.window, c.groups)}, c.dtype);
  }
  if (c.pass == kInputGradient) {
    return giving(builder, {conv_transpose(first, move_axis(second, -1, 1), c.window, c.groups, c.x)}, c.dtype);
  }
  const Attributes attributes = {{attr::kSize, c.window.size},
                                 {attr::kStrides, c.window.strides},
                                 {attr::kDilations, c.window.dilations},
                                 {attr::kPadsBegin, c.window.pads_begin},
                                 {attr::kPadsEnd, c.window.pads_end},
                                 {attr::kGroups, c.groups},
                                 {attr::kShape, chain(Shape{c.w[0], c.w.back()}, c.window.size)}};
  return giving(builder, {move_axis(builder.add(op::kConvWeightGrad, {first, second}, attributes), 1, -1)}, c.dtype);
}

Graph library_for(const cuda::Attention& attention) { return FlashAttention(attention).run(); }

}  // namespace gradloom::test
