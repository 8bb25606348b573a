#include "ir/rewrite.h"

#include <algorithm>

#include "ir/op.h"

namespace gradloom {
namespace {

bool any_result(const Node& node, const Flags& flags) {
  return std::ranges::any_of(node.results, [&](ValueId result) { return flags[result]; });
}

}  // namespace

Values replay(Builder& builder, const Graph& graph, const Values& inputs, const RewriteRule& rule) {
  Values values(graph.values.size());
  assign(values, graph.inputs, inputs);
  for (const Node& node : graph.nodes) {
    const Builder::Scope scope(builder, node.origin);
    const Values operands = look_up(values, node.operands);
    assign(values, node.results, rule ? rule(builder, node, operands) : builder.copy(node, operands));
  }
  return look_up(values, graph.outputs);
}

Graph rewrite(const Graph& graph, const RewriteRule& rule) {
  Builder builder;
  return remove_dead_nodes(builder.finish(replay(builder, graph, builder.inputs_like(graph), rule)));
}

Flags live_values(const Graph& graph) {
  Flags live(graph.values.size());
  for (const ValueId output : graph.outputs) live[output] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!any_result(*node, live)) continue;
    for (const ValueId operand : node->operands) live[operand] = true;
  }
  return live;
}

Flags followers_of(const Graph& graph, Flags values) {
  for (const Node& node : graph.nodes) {
    for (const ValueId result : node.results) values[result] = values[result] || any(look_up(values, node.operands));
  }
  return values;
}

// Every pass ends here, so this moves the nodes instead of building them again.
Graph remove_dead_nodes(Graph graph) {
  Flags is_kept = live_values(graph);
  if (std::erase_if(graph.nodes, [&](const Node& node) { return !any_result(node, is_kept); }) == 0) return graph;
  for (const ValueId input : graph.inputs) is_kept[input] = true;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (const ValueId result : graph.nodes[index].results) {
      is_kept[result] = true;
      graph.values[result].producer = index;
    }
  }
  ValueIds new_ids(graph.values.size());
  ValueId count = 0;
  for (ValueId value = 0; value < std::ssize(new_ids); ++value) {
    if (is_kept[value]) std::swap(graph.values[new_ids[value] = count++], graph.values[value]);
  }
  graph.values.resize(count);
  const auto renumber = [&](ValueIds& ids) {
    for (ValueId& id : ids) id = new_ids[id];
  };
  for (Node& node : graph.nodes) {
    renumber(node.operands);
    renumber(node.results);
  }
  renumber(graph.inputs);
  renumber(graph.outputs);
  return graph;
}

}  // namespace gradloom
