// Drops what no output depends on: nodes, and the results, operands and carried values of calls, branches and loops.
#include "ir/rewrite.h"
#include "ops/control.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

struct Kept {
  Flags inputs;
  Flags outputs;
};

Flags live_through_regions(const Graph& graph, const Flags& outputs);

// The inputs and outputs that a node's regions must keep, to give the flagged results.
Kept kept_by_regions(const Node& node, const Flags& results) {
  const bool is_while = node.is(op::kWhile);
  const int64_t carried = is_while             ? std::ssize(results)
                          : node.is(op::kScan) ? ScanLayout::of(node.attributes).carried
                                               : 0;
  const int64_t first_carried = is_while ? 1 : 0;
  Kept kept = {Flags(node.regions[0]->inputs.size()), chain(Flags(first_carried, true), results)};
  for (Flags before; before != kept.outputs;) {
    before = kept.outputs;
    for (const Region& region : node.regions) {
      const Flags live = look_up(live_through_regions(*region, kept.outputs), region->inputs);
      for (size_t i = 0; i < live.size(); ++i) kept.inputs[i] = kept.inputs[i] || live[i];
    }
    for (int64_t i = 0; i < carried; ++i) {
      kept.inputs[i] = kept.outputs[first_carried + i] = kept.inputs[i] || kept.outputs[first_carried + i];
    }
  }
  return kept;
}

Flags kept_operands(const Node& node, const Kept& kept) {
  return chain(Flags(node.operands.size() - kept.inputs.size(), true), kept.inputs);
}

Flags live_through_regions(const Graph& graph, const Flags& outputs) {
  Flags live(graph.values.size());
  for (const ValueId output : flagged(graph.outputs, outputs)) live[output] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const Flags results = look_up(live, node->results);
    if (!any(results)) continue;
    const Flags read = node->regions.empty() ? Flags(node->operands.size(), true)
                                             : kept_operands(*node, kept_by_regions(*node, results));
    for (const ValueId operand : flagged(node->operands, read)) live[operand] = true;
  }
  return live;
}

Graph pruned(const Graph& graph, const Kept& kept);

Values add_pruned(Builder& builder, const Node& node, const Values& operands, const Flags& results) {
  const Kept kept = kept_by_regions(node, results);
  Regions regions;
  for (const Region& region : node.regions) regions.push_back(make_region(pruned(*region, kept)));
  Attributes attributes = node.attributes;
  if (node.is(op::kScan)) {
    ScanLayout layout = ScanLayout::of(attributes);
    const auto first = kept.inputs.begin();
    layout.scanned = std::count(first + layout.carried, first + layout.carried + layout.scanned, true);
    layout.carried = std::count(first, first + layout.carried, true);
    attributes = layout.attributes();
  }
  const Values made = builder.add_multiple(*node.op, flagged(operands, kept_operands(node, kept)), attributes, regions);
  return unflagged(made, sublist(kept.outputs, std::ssize(kept.outputs) - std::ssize(results)));
}

Graph pruned(const Graph& graph, const Kept& kept) {
  const Flags live = live_through_regions(graph, kept.outputs);
  Builder builder;
  Values inputs(graph.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (kept.inputs[i]) inputs[i] = builder.input(graph.type(graph.inputs[i]), graph.input_names[i]);
  }
  const Values outputs =
      replay(builder, graph, inputs, [&](Builder& /*builder*/, const Node& node, const Values& operands) {
        const Flags results = look_up(live, node.results);
        if (!any(results)) return Values(results.size());
        return node.regions.empty() ? builder.copy(node, operands) : add_pruned(builder, node, operands, results);
      });
  return builder.finish(flagged(outputs, kept.outputs));
}

}  // namespace

Graph remove_dead_code(const Graph& graph) {
  return pruned(graph, {Flags(graph.inputs.size(), true), Flags(graph.outputs.size(), true)});
}

}  // namespace gradloom
