#include "passes/loss_scale.h"

#include "ops/ops.h"
#include "ops/storage.h"
#include "passes/match.h"

namespace gradloom {
namespace {

Flags scale_inputs(const Graph& graph) {
  Flags flags;
  for (const std::string& name : graph.input_names) flags.push_back(name == kLossScaleName);
  return flags;
}

Flags follow_scale(const Graph& graph, const Flags& inputs) {
  Flags is_scale(graph.values.size());
  assign(is_scale, graph.inputs, inputs);
  Flags is_data(graph.values.size());
  for (const ValueId input : graph.inputs) is_data[input] = !is_scale[input] && graph.type(input).size() > 1;
  for (const Node& node : graph.nodes) {
    const bool passes_on = node.op->kind == OpKind::kElementwise || only_moves(node) || node.operands.empty();
    const bool mixes = !passes_on || any(look_up(is_data, node.operands));
    for (const ValueId result : node.results) {
      is_data[result] = mixes && graph.type(result).size() > 1;
      is_scale[result] = !mixes && any(look_up(is_scale, node.operands));
    }
  }
  return is_scale;
}

void verify_scale(const Graph& graph, const Flags& inputs) {
  const Flags is_scale = follow_scale(graph, inputs);
  for (const Node& node : graph.nodes) {
    const Flags operands = look_up(is_scale, node.operands);
    if (!any(operands)) continue;
    for (const Region& region : node.regions) {
      verify_scale(*region, sublist(operands, std::ssize(operands) - std::ssize(region->inputs)));
    }
    const Type& type = graph.type(node.results[0]);
    check(!is_scale[node.results[0]] || !is_half(type.dtype),
          "%{} ({}) holds the loss scale as {}; it must stay f32 until it has been mixed with data", node.results[0],
          node.op->name, type.dtype);
  }
}

}  // namespace

Flags scale_values(const Graph& graph) { return follow_scale(graph, scale_inputs(graph)); }

void verify_loss_scale(const Graph& graph) { verify_scale(graph, scale_inputs(graph)); }

}  // namespace gradloom
