#include "passes/passes.h"

#include <map>

#include "ir/rewrite.h"
#include "ops/control.h"

namespace gradloom {
namespace {

// For a pass that is run by its name alone, with no back end to ask.
constexpr int64_t kExampleCacheBytes = 256;

bool has_open_regions(const Node& node) {
  return !node.regions.empty() && !node.is(op::kFused) && !node.is(op::kJoined);
}

// Inner regions go first. One that several nodes share is transformed once, and stays shared.
Graph run_inside_out(const Pass& pass, const Graph& graph, std::map<Region, Region>& done) {
  if (std::ranges::none_of(graph.nodes, has_open_regions)) return pass.run(graph);
  return pass.run(rewrite(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    if (!has_open_regions(node)) return builder.copy(node, operands);
    Regions regions;
    for (const Region& region : node.regions) {
      if (!done.contains(region)) done[region] = make_region(run_inside_out(pass, *region, done));
      regions.push_back(done[region]);
    }
    return builder.add_multiple(*node.op, operands, node.attributes, regions);
  }));
}

}  // namespace

std::span<const Pass> all_passes() {
  static const std::vector<Pass> table = {
      {"simplify", simplify},
      {"fold-constants", fold_constants},
      {"cse", merge_common_subexpressions},
      {"dead-code", remove_dead_code},
      {"inline", inline_calls},
      {"hoist", hoist_from_loops},
      {"join-pads", join_pads},
      {"widen", widen_halves, false},
      {"recognize", recognize_composites},
      {"layout", sink_transposes},
      {"push-slices", push_slices},
      {"mark-padding", mark_padding},
      {"keep-statistics", keep_statistics},
      {"legalize", [](const Graph& graph) { return legalize(graph, [](const Graph&, const Node&) { return false; }); }},
      {"mask-products", mask_products},
      {"fuse-addends", fuse_addends},
      {"chunk-logits", [](const Graph& graph) { return chunk_logits(graph, kHostChunkBytes); }},
      {"fuse-dequantize", fuse_dequantize},
      {"bf16", [](const Graph& graph) { return narrow(graph, DType::kBF16); }, false},
      {"fp16", [](const Graph& graph) { return narrow(graph, DType::kF16); }, false},
      {"fuse-converts", [](const Graph& graph) { return fuse_converts(graph, [](const auto&...) { return true; }); }},
      {"pad-products", pad_products},
      {"recompute-cheap", [](const Graph& graph) { return recompute_cheap(graph, 0); }},
      {"fuse", fuse_elementwise},
      {"band", [](const Graph& graph) { return run_in_bands(graph, 1, kExampleCacheBytes); }},
      {"join-epilogues", [](const Graph& graph) { return join_epilogues(graph, [](const Graph&) { return true; }); }},
      {"join-updates", [](const Graph& graph) { return join_updates(graph, INT64_MAX); }, false},
      {"recompute", recompute, false},
  };
  return table;
}

const Pass& find_pass(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Pass& pass : all_passes()) {
    if (pass.name == name) return pass;
    names.push_back(pass.name);
  }
  throw UsageError(strf("there is no pass '{}'; the passes are {}", name, join(names)));
}

Graph run_pass(const Pass& pass, const Graph& graph) {
  std::map<Region, Region> done;
  return pass.takes_regions_apart ? run_inside_out(pass, graph, done) : pass.run(graph);
}

}  // namespace gradloom
