// Gives the updates of small parameters of one size a kernel in common. On a GPU each would otherwise take less time
// than its launch. Large ones stay apart, so that each gradient is freed as soon as it is made.
#include <map>

#include "ir/rewrite.h"
#include "ops/control.h"
#include "ops/storage.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

constexpr int64_t kMostElements = int64_t{1} << 14;
// Keeps a kernel's arguments, and the values that a thread holds, few.
constexpr size_t kMostJoined = 8;

// Nothing but the step's outputs reads such a node, so it can wait for the others.
bool is_small_update(const Graph& graph, const Node& node, const Flags& is_read) {
  if (!core_of(node).is(op::kFused) || node.origin.role != Role::kOptimize || any(look_up(is_read, node.results)))
    return false;
  const auto is_elementwise = [](const Node& inner) { return inner.op->kind != OpKind::kReduction; };
  return graph.type(node.results[0]).size() <= kMostElements &&
         std::ranges::all_of(node.regions[0]->nodes, is_elementwise);
}

void add_joined(Builder& builder, const std::vector<const Node*>& nodes, Values& values) {
  Builder inner;
  std::map<ValueId, Value> inputs;
  Values operands;
  Values outputs;
  ValueIds results;
  for (const Node* node : nodes) {
    for (const ValueId operand : node->operands) {
      if (!inputs[operand]) inputs[operand] = inner.input(operands.emplace_back(values[operand]).type());
    }
  }
  for (const Node* node : nodes) {
    Values own;
    for (const ValueId operand : node->operands) own.push_back(inputs[operand]);
    outputs = chain(std::move(outputs), replay(inner, *node->regions[0], own));
    results = chain(std::move(results), node->results);
  }
  const Builder::Scope scope(builder, nodes.back()->origin);
  assign(values, results, builder.add_multiple(op::kFused, operands, {}, {make_region(inner.finish(outputs))}));
}

}  // namespace

Graph join_updates(const Graph& graph) {
  Flags is_read(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId operand : node.operands) is_read[operand] = true;
  }
  Builder builder;
  Values values(graph.values.size());
  assign(values, graph.inputs, builder.inputs_like(graph));
  std::map<std::pair<int64_t, int>, std::vector<const Node*>> waiting;  // by size and placement
  for (const Node& node : graph.nodes) {
    if (is_small_update(graph, node, is_read)) {
      std::vector<const Node*>& group = waiting[{graph.type(node.results[0]).size(), node.origin.placement}];
      if (group.size() == kMostJoined) add_joined(builder, std::exchange(group, {}), values);
      group.push_back(&node);
      continue;
    }
    const Builder::Scope scope(builder, node.origin);
    assign(values, node.results, builder.copy(node, look_up(values, node.operands)));
  }
  for (const auto& [kind, group] : waiting) add_joined(builder, group, values);
  return builder.finish(look_up(values, graph.outputs));
}

}  // namespace gradloom
