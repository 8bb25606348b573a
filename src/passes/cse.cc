// Computes equal nodes once.
#include <map>

#include "ir/rewrite.h"
#include "ops/constant.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

// Forward must not come to depend on backward, and a recomputed value exists to be computed again.
bool can_serve(const Origin& earlier, const Origin& later) {
  const bool both_or_neither_recompute = (earlier.role == Role::kRecompute) == (later.role == Role::kRecompute);
  return earlier.placement == later.placement && earlier.role <= later.role && both_or_neither_recompute;
}

// Constants have no operands to tell them apart, so their first bytes narrow the search.
std::string fingerprint(const Node& node) {
  if (!node.is(op::kConstant)) return "";
  const Tensor& value = node.attributes[attr::kValue];
  return {value.data<char>(), std::min<size_t>(value.bytes(), 32)};
}

}  // namespace

Graph merge_common_subexpressions(const Graph& graph) {
  struct Seen {
    const Node* node;
    Values results;
  };
  std::map<std::tuple<std::string_view, ValueIds, std::string>, std::vector<Seen>> seen;
  return rewrite(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    ValueIds ids;
    for (const Value operand : operands) ids.push_back(operand.id());
    std::vector<Seen>& candidates = seen[{node.op->name, ids, fingerprint(node)}];
    for (const auto& [earlier, results] : candidates) {
      const bool is_equal = earlier->attributes == node.attributes && earlier->regions == node.regions;
      if (is_equal && can_serve(earlier->origin, node.origin)) return results;
    }
    return candidates.emplace_back(Seen{&node, builder.copy(node, operands)}).results;
  });
}

}  // namespace gradloom
