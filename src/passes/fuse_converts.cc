// Has a kernel read and write 16-bit floats itself, where the back end can, so that no f32 copy is made around it.
#include "ir/rewrite.h"
#include "ops/ops.h"
#include "ops/storage.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

// A product with one 16-bit factor rounds the other as it reads it, so a weight needs no copy.
Values with_weight_in_place(const Node& node, Values operands) {
  for (size_t i = 2; sums_products(node) && i-- > 0;) {
    const Value factor = operands[i];
    if (!is_half(factor.dtype()) || !is_half(operands[1 - i].dtype()) || !factor.is(ScalarOp::kConvert)) continue;
    const Value source = factor.operand(0);
    if (source.dtype() == DType::kF32 && before_reshapes(source).producer() == nullptr) operands[i] = source;
  }
  return operands;
}

// The factors of such a product are therefore left f32, unless the f32 one is a weight that was to be rounded.
bool would_round(const Node& node, const Values& operands) {
  const auto has = [&](DType dtype) { return operands[0].dtype() == dtype || operands[1].dtype() == dtype; };
  return sums_products(node) && has(DType::kBF16) && has(DType::kF32);
}

// For each value, the type that all its readers convert it to, or else its own.
Types stored_types(const Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  Types types;
  for (const Graph::Definition& value : graph.values) types.push_back(value.type);
  for (const Node& node : graph.nodes) {
    if (!node.is(elementwise_op(ScalarOp::kConvert))) continue;
    const ValueId source = node.operands[0];
    const Type& result = graph.type(node.results[0]);
    if (uses[source] == 1 && types[source].dtype == DType::kF32 && is_half(result.dtype)) types[source] = result;
  }
  return types;
}

}  // namespace

Graph fuse_converts(const Graph& graph, const ConvertsItself& converts) {
  const Types stored = stored_types(graph);
  return rewrite(graph, [&](Builder& builder, const Node& node, const Values& operands) -> Values {
    if (node.is(elementwise_op(ScalarOp::kConvert))) return {convert(operands[0], graph.type(node.results[0]).dtype)};
    const bool is_kernel = node.op->kind == OpKind::kOther && node.regions.empty() && !only_moves(node);
    if (!is_kernel || operands.empty() || operands[0].dtype() != DType::kF32) return builder.copy(node, operands);
    Values halves = operands;
    std::ranges::transform(operands, halves.begin(), before_widening);
    if (would_round(node, halves)) halves = operands;
    const Types own = graph.types(node.results);
    for (const Values& read : {with_weight_in_place(node, halves), halves, operands}) {
      for (const Types& written : {look_up(stored, node.results), own}) {
        if (read == operands && written == own) continue;
        if (converts(node, types_of(read), written)) return add_stored(builder, node, read, written);
      }
    }
    return builder.copy(node, operands);
  });
}

}  // namespace gradloom
