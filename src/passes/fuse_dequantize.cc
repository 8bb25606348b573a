// Has each matrix product unpack its quantized weight for itself, so that the floats are never whole in memory, and
// nothing but the codes lasts from the forward pass to the backward pass.
#include "ir/rewrite.h"
#include "ops/ops.h"
#include "ops/quantized.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

// Nothing unless the second factor is a dequantize, which may have been transposed, or rounded to 16 bits and back.
Value as_quantized_product(const Node& product, const Values& operands) {
  Value weight = operands[1];
  bool is_transposed = product.attributes[attr::kTransposeB];
  while (weight.is(op::kTranspose) || (weight.is(ScalarOp::kConvert) && is_float(weight.dtype()))) {
    if (weight.is(op::kTranspose) && weight.attributes()[attr::kPermutation] == Ints{1, 0})
      is_transposed = !is_transposed;
    weight = weight.operand(0);
  }
  if (!weight.is(op::kDequantize) || weight.dtype() != operands[0].dtype() || weight.size() == 0) return {};

  const size_t stored = weight.producer()->operands.size();
  Values packed = {product.attributes[attr::kTransposeA] ? matrix_transpose(operands[0]) : operands[0]};
  for (size_t i = 0; i < stored; ++i) packed.push_back(before_widening(weight.operand(i)));
  return weight.builder().add(
      op::kQuantizedMatmul, chain(packed, sublist(operands, 2)),
      weight.attributes().with(attr::kHasZeros, stored == 3).with(attr::kTransposeB, is_transposed));
}

}  // namespace

Graph fuse_dequantize(const Graph& graph) {
  return rewrite(graph, [](Builder& builder, const Node& node, const Values& operands) {
    const Value fused = node.is(op::kMatmul) ? as_quantized_product(node, operands) : Value();
    return fused ? Values{fused} : builder.copy(node, operands);
  });
}

}  // namespace gradloom
