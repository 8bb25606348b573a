// Computes at compile time what depends on no input. Parameters are inputs, so nothing folds across one.
#include "ir/rewrite.h"
#include "ops/ops.h"
#include "ops/quantized.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "reference/evaluate.h"

namespace gradloom {
namespace {

// The reference evaluator is slow, and a constant takes memory for the whole run.
constexpr int64_t kMaxElementsFolded = int64_t{1} << 20;
// For products, and for positions, which a fused kernel counts faster than it could read them.
constexpr int64_t kFewElements = int64_t{1} << 12;

bool is_cheap(const Graph& graph, const Node& node) {
  if (node.is(op::kConstant)) return true;
  const bool multiplies = sums_products(node) || node.is(op::kAttention);
  const int64_t limit = multiplies || node.is(op::kIota) ? kFewElements : kMaxElementsFolded;
  const auto is_small = [&](ValueId value) { return graph.type(value).size() <= limit; };
  // A slice or a gather reads no more than it writes, however large its table.
  const bool reads_little = node.is(op::kSlice) || node.is(op::kGather) || std::ranges::all_of(node.operands, is_small);
  return node.regions.empty() && reads_little && std::ranges::all_of(node.results, is_small);
}

// These cost nothing once fused, so their results are better not stored.
bool is_free(const Node& node) { return node.is(op::kConstant) || node.is(op::kBroadcast); }

// The quantized weights, and all that they are made from. Each program would keep its own copy of what it folded.
Flags quantized_values(const Graph& graph) {
  Flags is_quantized(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->is(op::kDequantize)) is_quantized[node->results[0]] = true;
    if (!is_quantized[node->results[0]]) continue;
    for (const ValueId operand : node->is(op::kGather) ? sublist(node->operands, 0, 1) : node->operands)
      is_quantized[operand] = true;
  }
  return is_quantized;
}

}  // namespace

Graph fold_constants(const Graph& graph) {
  const Flags is_quantized = quantized_values(graph);
  Flags known(graph.values.size());
  for (const Node& node : graph.nodes) {
    const bool flag = std::ranges::all_of(node.operands, [&](ValueId id) { return known[id]; }) &&
                      is_cheap(graph, node) && (node.is(op::kConstant) || !is_quantized[node.results[0]]);
    for (const ValueId result : node.results) known[result] = flag;
  }
  // Only the values that the rest of the graph reads are folded.
  Flags read(graph.values.size());
  for (const ValueId output : graph.outputs) read[output] = true;
  const auto folds = [&](const Node& node) { return known[node.results[0]] && !is_free(node); };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (folds(*node) || !any(look_up(read, node->results))) continue;
    for (const ValueId operand : node->operands) read[operand] = true;
  }

  reference::LazyEvaluator evaluator(graph);
  return rewrite(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    if (!any(look_up(read, node.results))) return Values(node.results.size());
    if (!folds(node)) return builder.copy(node, operands);
    Values results;
    for (const ValueId result : node.results) {
      const Tensor value = with_context(strf("node '{}'", node.origin.source), [&] { return evaluator.get(result); });
      results.push_back(
          is_uniform(value)
              ? broadcast_to(constant(builder, rows_of(value.reshaped({value.size()}), 0, 1).clone().reshaped({})),
                             value.shape())
              : constant(builder, value));
    }
    return results;
  });
}

}  // namespace gradloom
