// Has a matrix product add its bias, or a matrix that is in memory anyway, while each tile of the result is still in
// registers.
#include "ir/rewrite.h"
#include "ops/masked_matmul.h"
#include "ops/ops.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

bool has_room_for_addend(const Node& node) {
  return (node.is(op::kMatmul) || node.is(op::kMaskedMatmul)) && std::ssize(node.operands) < node.op->operands.most;
}

// `term` as the product's last operand, if it can be that.
Value as_addend(Value term, Value product, bool is_stored) {
  const int64_t columns = product.dim(-1);
  if (term.is(op::kBroadcast)) {
    const bool is_row = term.rank() > 0 && !contains(term.attributes()[attr::kAxes], term.rank() - 1) &&
                        term.dim(-1) == columns && term.operand(0).size() == columns;
    return is_row ? reshape(term.operand(0), {columns}) : Value();
  }
  const Node* producer = before_reshapes(term).producer();
  const bool is_in_memory = producer == nullptr || sums_products(*producer) || (is_stored && !is_view(*producer));
  return is_in_memory ? reshape(term, product.shape()) : Value();
}

}  // namespace

Graph fuse_addends(const Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  const Flags is_stored = unfused_values(graph);
  const auto before_reshapes_of = [&](ValueId value, bool if_sole_use) {
    for (const Node* node = graph.producer(value); node != nullptr && node->is(op::kReshape);) {
      if (if_sole_use && uses[value] > 1) break;
      node = graph.producer(value = node->operands[0]);
    }
    return value;
  };
  return rewrite(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    // The later term is tried first, so that no product has to wait.
    for (size_t i = 2; node.is(elementwise_op(ScalarOp::kAdd)) && i-- > 0;) {
      const ValueId old = before_reshapes_of(node.operands[i], true);
      const Node* producer = graph.producer(old);
      if (producer == nullptr || uses[old] > 1 || !has_room_for_addend(*producer)) continue;
      if (producer->origin.placement != node.origin.placement) continue;
      const Value product = before_reshapes(operands[i]);
      // A gradient that is summed over micro-batches is still the backward pass's work.
      const Role role = node.origin.role == Role::kOptimize ? producer->origin.role : node.origin.role;
      const Builder::Scope scope(builder, {role, node.origin.placement, producer->origin.source});
      const ValueId term = before_reshapes_of(node.operands[1 - i], false);
      if (role < node.origin.role && graph.producer(term) != nullptr) continue;
      if (const Value addend = as_addend(operands[1 - i], product, is_stored[term])) {
        Values factors;
        for (size_t k = 0; k < producer->operands.size(); ++k) factors.push_back(product.operand(k));
        const Value sum = builder.copy(*producer, chain(factors, Values{addend}))[0];
        return Values{reshape(sum, operands[i].shape())};
      }
    }
    return builder.copy(node, operands);
  });
}

}  // namespace gradloom
