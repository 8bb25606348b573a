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

Graph remove_dead_nodes(Graph graph) {
  const Flags live = live_values(graph);
  if (std::ranges::all_of(graph.nodes, [&](const Node& node) { return any_result(node, live); })) return graph;
  const RewriteRule keep_live = [&](Builder& builder, const Node& node, const Values& operands) {
    return any_result(node, live) ? builder.copy(node, operands) : Values(node.results.size());
  };
  Builder builder;
  return builder.finish(replay(builder, graph, builder.inputs_like(graph), keep_live));
}

}  // namespace gradloom
