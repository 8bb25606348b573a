// The passes, and the table that names them. Each keeps a graph's signature and, up to rounding, its values.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "ir/graph.h"

namespace gradloom {

// Each of these works on one graph. run_pass takes it through the regions too.
Graph fold_constants(const Graph& graph);
Graph simplify(const Graph& graph);
Graph merge_common_subexpressions(const Graph& graph);
Graph remove_dead_code(const Graph& graph);
Graph inline_calls(const Graph& graph);
Graph hoist_from_loops(const Graph& graph);
Graph join_pads(const Graph& graph);
Graph widen_halves(const Graph& graph);
Graph recognize_composites(const Graph& graph);
Graph sink_transposes(const Graph& graph);
Graph push_slices(const Graph& graph);
Graph mark_padding(const Graph& graph);
Graph mask_products(const Graph& graph);
Graph fuse_addends(const Graph& graph);
Graph keep_statistics(const Graph& graph);
Graph pad_products(const Graph& graph);
// The logits of a chunk take about so many bytes in f32, or more.
Graph chunk_logits(const Graph& graph, int64_t chunk_bytes);
constexpr int64_t kHostChunkBytes = int64_t{16} << 20;
Graph fuse_dequantize(const Graph& graph);
Graph fuse_elementwise(const Graph& graph);
// Those of weights with no more elements than this.
Graph join_updates(const Graph& graph, int64_t most_elements);
// Smaller values are not worth the work.
Graph recompute_cheap(const Graph& graph, int64_t least_bytes);
// For so many threads, each with a cache of that size.
Graph run_in_bands(const Graph& graph, int threads, int64_t cache_bytes);
// For each value but views, whether it would be in memory once the graph is fused.
Flags unfused_values(const Graph& graph);

// These see to the regions themselves.
Graph narrow(const Graph& graph, DType half);
Graph recompute(const Graph& graph);

// Whether a back end has a kernel for a composite node of a graph.
using KeepsComposite = std::function<bool(const Graph&, const Node&)>;
// Leaves only what back ends must run: see legalize.cc.
Graph legalize(const Graph& graph, const KeepsComposite& keeps);

// Whether a back end's kernel for a node can read and write these types, in place of f32.
using ConvertsItself = std::function<bool(const Node&, const Types& operands, const Types& results)>;
Graph fuse_converts(const Graph& graph, const ConvertsItself& converts);

// Whether a back end can run this region, of a product and a fused kernel, as one.
using KeepsJoined = std::function<bool(const Graph& region)>;
Graph join_epilogues(const Graph& graph, const KeepsJoined& keeps);

struct Pass {
  std::string_view name;
  std::function<Graph(const Graph&)> run;
  bool takes_regions_apart = true;  // so that `run` sees one graph at a time
};

std::span<const Pass> all_passes();
// Fails with a UsageError that lists the names.
const Pass& find_pass(std::string_view name);

// Runs a pass on a graph and on every region in it, but those of fused nodes.
Graph run_pass(const Pass& pass, const Graph& graph);

// A graph's two passes, as graphs that can run at different times. Both start with all of its inputs.
struct ForwardAndBackward {
  Graph forward;   // gives the outputs that are its own, then what is saved
  Graph backward;  // takes what is saved too, and gives the other outputs
};

// The forward pass reads only the first `forward_inputs` inputs. The first `forward_outputs` outputs must need no more.
ForwardAndBackward split_forward_and_backward(const Graph& graph, int64_t forward_inputs, int64_t forward_outputs);

}  // namespace gradloom
