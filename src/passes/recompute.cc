#include "passes/recompute.h"

#include "ir/rewrite.h"
#include "passes/dropping.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

Graph with_recipes(const Graph& graph, const Recipes& recipes, const Footprint& footprint) {
  Builder builder;
  Values first(graph.values.size());
  Values again(graph.values.size());
  assign(first, graph.inputs, builder.inputs_like(graph));
  // Views and constants are added as they are read.
  const std::function<Value(ValueId, bool)> get = [&](ValueId value, bool is_late) {
    const Value root_again = is_late ? again[recipes.views[value].root] : Value();
    Value& known = (root_again ? again : first)[value];
    if (known) return known;
    const Node& node = *graph.producer(value);
    const Values operands = node.operands.empty() ? Values() : Values{get(node.operands[0], is_late)};
    Origin origin = node.origin;
    if (root_again) origin = {Role::kRecompute, root_again.producer()->origin.placement, origin.source};
    const Builder::Scope scope(builder, origin);
    return known = builder.copy(node, operands)[0];
  };
  const auto add = [&](const Recipes::Step& step, const Origin& origin) {
    Values operands;
    for (const ValueId operand : step.node->operands) operands.push_back(get(operand, step.is_late));
    const Builder::Scope scope(builder, origin);
    return builder.copy(*step.node, operands);
  };
  for (int work = 0; work < recipes.work_count(); ++work) {
    const Recipes::Step& own = recipes.steps[recipes.recipe_count + work];
    for (const int index : footprint.recipes_before(work)) {
      const Recipes::Step& recipe = recipes.steps[index];
      const ValueIds& ids = recipe.node->results;
      const Values results = add(recipe, {Role::kRecompute, own.node->origin.placement, recipe.node->origin.source});
      again[recipe.recomputed] = results[std::ranges::find(ids, recipe.recomputed) - ids.begin()];
    }
    assign(first, own.node->results, add(own, own.node->origin));
  }
  Values outputs;
  for (const ValueId output : graph.outputs) outputs.push_back(get(output, false));
  return remove_dead_nodes(builder.finish(outputs));
}

}  // namespace

std::optional<Graph> recompute_within(const Graph& graph, const std::vector<Work>& order, int64_t limit) {
  const Recipes recipes(graph, order);
  const std::optional<Footprint> footprint = drop_to_fit(recipes, limit);
  return footprint ? std::optional(with_recipes(graph, recipes, *footprint)) : std::nullopt;
}

Graph recompute_most(const Graph& graph, const std::vector<Work>& order) {
  const Recipes recipes(graph, order);
  return with_recipes(graph, recipes, drop_most(recipes));
}

Graph recompute(const Graph& graph) {
  const std::vector<View> views = find_views(graph);
  std::vector<Work> order;
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    if (needs_kernel(graph.nodes[node], views)) order.push_back({node});
  }
  return recompute_most(graph, order);
}

}  // namespace gradloom
