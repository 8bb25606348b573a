// Each is what driver.h says, written as a graph for the reference evaluator.
#include "cuda/host/libraries.h"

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

cuda::LibraryCall evaluating(Builder& builder, Values results, DType dtype) {
  for (Value& result : results) result = convert(result, dtype);
  const cuda::Call call = [graph = make_region(builder.finish(results))](std::span<void* const> pointers) {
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

}  // namespace

cuda::LibraryCall library_for(const cuda::Product& p) {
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
  return evaluating(builder, {c}, p.result);
}

cuda::LibraryCall library_for(const cuda::Convolution& c) {
  using enum cuda::Convolution::Pass;
  Builder builder;
  const Value first = widened_input(builder, c.dtype, c.pass == kInputGradient ? c.y : c.x);
  const Value second = widened_input(builder, c.dtype, c.pass == kWeightGradient ? c.y : c.w);
  if (c.pass == kForward) {
    return evaluating(builder, {conv(first, move_axis(second, -1, 1), c.window, c.groups)}, c.dtype);
  }
  if (c.pass == kInputGradient) {
    return evaluating(builder, {conv_transpose(first, move_axis(second, -1, 1), c.window, c.groups, c.x)}, c.dtype);
  }
  const Attributes attributes = {{attr::kSize, c.window.size},
                                 {attr::kStrides, c.window.strides},
                                 {attr::kDilations, c.window.dilations},
                                 {attr::kPadsBegin, c.window.pads_begin},
                                 {attr::kPadsEnd, c.window.pads_end},
                                 {attr::kGroups, c.groups},
                                 {attr::kShape, chain(Shape{c.w[0], c.w.back()}, c.window.size)}};
  return evaluating(builder, {move_axis(builder.add(op::kConvWeightGrad, {first, second}, attributes), 1, -1)},
                    c.dtype);
}

cuda::LibraryCall library_for(const cuda::Attention& a) {
  std::vector shapes = {a.q, a.k, a.v};
  if (a.is_gradient) shapes.push_back({a.q[0], a.q[1], a.q[2], a.v[3]});
  if (a.mask) shapes.push_back(*a.mask);
  Builder builder;
  Values operands;
  for (const Shape& shape : shapes) operands.push_back(widened_input(builder, a.dtype, shape));
  const Op& op = a.is_gradient ? op::kAttentionGrad : op::kAttention;
  return evaluating(builder, builder.add_multiple(op, operands, {{attr::kScale, a.scale}}), a.dtype);
}

}  // namespace gradloom::test
