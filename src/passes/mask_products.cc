// Has a product leave out the rows that are set to zero just after it, or just before it.
#include "ir/rewrite.h"
#include "ops/masked_matmul.h"
#include "ops/ops.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

// The flags, if x is the result of keep_rows.
Value kept_rows_of(Value x) {
  if (!x.is(ScalarOp::kSelect) || x.rank() != 2 || splat_value(x.operand(2)) != 0) return {};
  const Value flags = x.operand(0);
  return flags.is(op::kBroadcast) && flags.attributes()[attr::kAxes] == Ints{1} ? flags.operand(0) : Value();
}

bool can_mask(Value y) {
  return y.is(op::kMatmul) && y.rank() == 2 && y.dtype() == DType::kF32 && y.producer()->operands.size() == 2 &&
         !(y.attributes()[attr::kTransposeA] && y.attributes()[attr::kTransposeB]);
}

Value masked(Value product, Value a, Value b, Value kept) {
  return product.builder().add(op::kMaskedMatmul, {a, b, kept}, product.attributes());
}

Value with_factor_masked(Value y) {
  const Value a = y.operand(0), b = y.operand(1);
  if (const Value kept = kept_rows_of(a)) return masked(y, a.operand(1), b, kept);
  const Value kept = y.attributes()[attr::kTransposeA] ? kept_rows_of(b) : Value();
  return kept ? masked(y, a, b.operand(1), kept) : y;
}

}  // namespace

Graph mask_products(const Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  return rewrite(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    Values results = builder.copy(node, operands);
    if (can_mask(results[0])) return Values{with_factor_masked(results[0])};
    const Value kept = kept_rows_of(results[0]);
    if (!kept || uses[node.operands[1]] > 1) return results;
    const Value y = operands[1];
    const bool has_those_rows = can_mask(y) && !y.attributes()[attr::kTransposeA];
    return has_those_rows ? Values{masked(y, y.operand(0), y.operand(1), kept)} : results;
  });
}

}  // namespace gradloom
