// Gives the updates of all the weights one kernel. On a GPU most would otherwise take less time than their launches.
#include <map>

#include "ir/rewrite.h"
#include "ops/control.h"
#include "ops/storage.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

// A kernel's parameters may take 32 KB.
constexpr size_t kMostJoinedArrays = 2048;

struct Waiting {
  std::vector<const Node*> nodes;
  size_t arrays = 0;
};

// Nothing but the step's outputs reads such a node, so it can wait for the others.
bool is_last_update(const Node& node, const Flags& is_read) {
  if (!core_of(node).is(op::kFused) || node.origin.role != Role::kOptimize || any(look_up(is_read, node.results)))
    return false;
  const auto is_elementwise = [](const Node& inner) { return inner.op->kind != OpKind::kReduction; };
  return std::ranges::all_of(node.regions[0]->nodes, is_elementwise);
}

void add_joined(Builder& builder, const std::vector<const Node*>& nodes, Values& values) {
  Builder inner(nodes.back()->origin);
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
    const Builder::Scope scope(inner, node->origin);
    outputs = chain(std::move(outputs), inner.copy(*node, own));
    results = chain(std::move(results), node->results);
  }
  const Builder::Scope scope(builder, {Role::kOptimize, nodes.back()->origin.placement});
  assign(values, results, builder.add_multiple(op::kJoined, operands, {}, {make_region(inner.finish(outputs))}));
}

}  // namespace

Graph join_updates(const Graph& graph, int64_t most_elements) {
  Flags is_read(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId operand : node.operands) is_read[operand] = true;
  }
  Builder builder;
  Values values(graph.values.size());
  assign(values, graph.inputs, builder.inputs_like(graph));
  std::map<int, Waiting> waiting;  // by placement
  for (const Node& node : graph.nodes) {
    if (is_last_update(node, is_read) && graph.type(node.results[0]).size() <= most_elements) {
      Waiting& group = waiting[node.origin.placement];
      const size_t arrays = node.operands.size() + node.results.size();
      if (group.arrays + arrays > kMostJoinedArrays) add_joined(builder, std::exchange(group, {}).nodes, values);
      group.nodes.push_back(&node);
      group.arrays += arrays;
      continue;
    }
    const Builder::Scope scope(builder, node.origin);
    assign(values, node.results, builder.copy(node, look_up(values, node.operands)));
  }
  for (const auto& [placement, group] : waiting) add_joined(builder, group.nodes, values);
  return builder.finish(look_up(values, graph.outputs));
}

}  // namespace gradloom
