// Has a matrix product add its bias itself, while each tile of the result is still in registers.
#include "ir/rewrite.h"
#include "ops/ops.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace gradloom {

Graph fuse_bias(const Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  const auto is_sole_use_of_product = [&](ValueId value) {
    const Node* node = graph.producer(value);
    for (; node != nullptr && uses[value] == 1 && node->is(op::kReshape); node = graph.producer(value)) {
      value = node->operands[0];
    }
    return node != nullptr && uses[value] == 1 && node->is(op::kMatmul) && node->operands.size() == 2;
  };
  return rewrite(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    for (size_t i = 0; node.is(elementwise_op(ScalarOp::kAdd)) && i < 2; ++i) {
      const Value spread = operands[1 - i];
      if (!is_sole_use_of_product(node.operands[i]) || !spread.is(op::kBroadcast) || spread.rank() == 0) continue;
      const Value product = before_reshapes(operands[i]);
      const int64_t columns = product.dim(-1);
      const bool is_row = !contains(spread.attributes().ints("axes"), spread.rank() - 1) && spread.dim(-1) == columns;
      if (!is_row || spread.operand(0).size() != columns) continue;
      const Builder::Scope scope(builder, {node.origin.role, node.origin.placement, product.producer()->origin.source});
      const Value bias = reshape(spread.operand(0), {columns});
      return Values{reshape(builder.copy(*product.producer(), {product.operand(0), product.operand(1), bias})[0],
                            spread.shape())};
    }
    return builder.copy(node, operands);
  });
}

}  // namespace gradloom
