#include "passes/recipes.h"

#include "ir/rewrite.h"
#include "ops/control.h"
#include "ops/flops.h"
#include "ops/storage.h"

namespace gradloom {
namespace {

// What a recomputed value reads is kept, instead of computed again in turn, if it is this many times smaller.
constexpr int64_t kSmallRatio = 16;

int64_t aligned_bytes(const Graph& graph, ValueId value) { return round_up(graph.type(value).bytes(), kAlignment); }

// A fused node that gives only this result, and reads only what that needs.
Node for_one_result(const Node& fused, ValueId result) {
  Graph region = *fused.regions[0];
  region.outputs = {region.outputs[std::ranges::find(fused.results, result) - fused.results.begin()]};
  const Flags is_read = look_up(live_values(region), region.inputs);
  region = remove_dead_nodes(std::move(region));
  Builder builder;
  const Values inputs = unflagged(builder.inputs(region.types(flagged(region.inputs, is_read))), is_read);
  Node node = fused;
  node.operands = flagged(fused.operands, is_read);
  node.results = {result};
  node.regions = {make_region(builder.finish(replay(builder, region, inputs)))};
  return node;
}

}  // namespace

Recipes::Recipes(const Graph& graph, const std::vector<Work>& order)
    : views(find_views(graph)), roots(graph.values.size()) {
  // Inputs, constants and outputs are outside the arena.
  Flags is_output(graph.values.size());
  for (const ValueId output : graph.outputs) is_output[views[output].root] = true;
  for (const Work& work : order) {
    const Node& node = graph.nodes[work.node];
    for (const ValueId result : node.results) {
      if (is_output[result]) continue;
      roots[result].bytes = aligned_bytes(graph, result);
      if (node.origin.role > Role::kLoss) continue;
      roots[result].recipe = recipe_count++;
      steps.push_back(recipe(graph, work, result));
    }
  }
  for (const Work& work : order) {
    const Node& node = graph.nodes[work.node];
    Step own = {.node = &node,
                .is_late = node.origin.role == Role::kBackward,
                .passing_bytes = work.scratch_bytes,
                .in_place_bytes = work.in_place_bytes};
    for (const ValueId result : node.results) {
      own.made_bytes += roots[result].bytes;
      roots[result].maker = static_cast<int>(steps.size());
    }
    steps.push_back(own);
  }
  for (int index = 0; index < std::ssize(steps); ++index) {
    Step& step = steps[index];
    for (const ValueId operand : step.node->operands) {
      Root& root = roots[step.reads.emplace_back(views[operand].root)];
      root.readers.push_back(index);
      if (index >= recipe_count && step.is_late && root.recipe != kNone) root.is_saved = true;
    }
  }
  for (ValueId value = 0; value < std::ssize(roots); ++value) {
    if (roots[value].is_saved) saved.push_back(value);
  }
}

bool Recipes::is_transient(ValueId operand, const Step& reader) const {
  return reader.recomputed != kNone && roots[operand].recipe != kNone && !roots[operand].is_saved &&
         roots[operand].bytes * kSmallRatio > reader.made_bytes;
}

Recipes::Step Recipes::recipe(const Graph& graph, const Work& work, ValueId result) {
  const Node& whole = graph.nodes[work.node];
  // A kernel of its own writes all its results, also when conversions are fused around it.
  const bool can_prune = core_of(whole).is(op::kFused) && whole.results.size() > 1;
  const Node& node = can_prune ? pruned_.emplace_back(for_one_result(whole, result)) : whole;
  const int64_t bytes = roots[result].bytes;
  int64_t passing_bytes = work.scratch_bytes - bytes;
  for (const ValueId value : node.results) passing_bytes += aligned_bytes(graph, value);
  return {.node = &node,
          .recomputed = result,
          .is_late = true,
          .made_bytes = bytes,
          .passing_bytes = passing_bytes,
          .in_place_bytes = std::min(work.in_place_bytes, bytes),
          .cost = estimate_time(graph, node)};
}

}  // namespace gradloom
