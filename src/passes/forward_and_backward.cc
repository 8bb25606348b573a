#include "ir/rewrite.h"
#include "ops/views.h"
#include "passes/passes.h"

namespace gradloom {

ForwardAndBackward split_forward_and_backward(const Graph& graph, int64_t forward_inputs, int64_t forward_outputs) {
  const std::vector<View> views = find_views(graph);
  Flags is_late(graph.values.size());
  for (const ValueId input : sublist(graph.inputs, forward_inputs)) is_late[input] = true;
  is_late = followers_of(graph, is_late);
  // Views and constants cost nothing, so each half has its own.
  const auto is_forward_kernel = [&](const Node& node) {
    return node.origin.role <= Role::kLoss && !is_late[node.results[0]] && needs_kernel(node, views);
  };
  Flags is_read_late(graph.values.size());
  for (const ValueId output : sublist(graph.outputs, forward_outputs)) is_read_late[output] = true;
  ValueIds saved;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const Flags is_read = look_up(is_read_late, node->results);
    if (is_forward_kernel(*node)) {
      saved = chain(std::move(saved), flagged(node->results, is_read));
    } else if (any(is_read)) {
      for (const ValueId operand : node->operands) is_read_late[operand] = true;
    }
  }

  Builder builder;
  const Values inputs = builder.inputs_like(graph);
  Values given(graph.values.size());
  assign(given, saved, builder.inputs(graph.types(saved)));
  const Values outputs =
      replay(builder, graph, inputs, [&](Builder& /*builder*/, const Node& node, const Values& operands) {
        const bool is_added = !is_forward_kernel(node) && any(look_up(is_read_late, node.results));
        return is_added ? builder.copy(node, operands) : look_up(given, node.results);
      });
  Graph forward = graph;
  forward.outputs = chain(sublist(graph.outputs, 0, forward_outputs), saved);
  return {remove_dead_nodes(std::move(forward)), builder.finish(sublist(outputs, forward_outputs))};
}

}  // namespace gradloom
