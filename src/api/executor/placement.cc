#include "api/executor/placement.h"

#include "backends/cpu/lower/backend.h"
#include "compile/device_name.h"
#include "ir/rewrite.h"
#include "network/weights.h"
#include "ops/views.h"
#include "program/workspace.h"

namespace gradloom {
namespace {

// The placements below it are those of "cpu:N".
constexpr int kFirstGpu = 1 << 16;

Graph placed(const Graph& graph, const std::function<int(const Node&)>& placement_of) {
  return rewrite(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    const int placement = placement_of(node);
    Regions regions = node.regions;
    for (Region& region : regions) region = make_region(placed(*region, [&](const Node&) { return placement; }));
    const Builder::Scope scope(builder, {node.origin.role, placement, node.origin.source});
    return builder.add_multiple(*node.op, operands, node.attributes, regions);
  });
}

// A group's task, with room on its GPU for all that it reads and writes.
struct GpuGroup {
  GpuGroup(const Graph& graph, const Backend& gpu) : backend(gpu), plan(make_plan(graph, {}, gpu)) {
    for (const Type& type : graph.types(chain(graph.inputs, graph.outputs))) sizes.push_back(type.bytes());
    sizes.push_back(plan.task.arena_bytes());
    for (const int64_t bytes : sizes) {
      addresses.push_back(memory.emplace_back(gpu.device().allocate(bytes, Device::Memory::kPrivate)).get());
    }
  }

  void run(const Buffers& b) {
    const size_t inputs = b.operands.size();
    for (size_t i = 0; i < inputs; ++i) backend.copy(addresses[i], b.operands[i], sizes[i]);
    plan.task.run(std::span(addresses).first(inputs), std::span(addresses).subspan(inputs), addresses.back());
    for (size_t i = 0; i < b.results.size(); ++i) backend.copy(b.results[i], addresses[inputs + i], sizes[inputs + i]);
    backend.finish();
  }

  const Backend& backend;
  Plan plan;
  Ints sizes;
  std::vector<std::shared_ptr<void>> memory;
  std::vector<void*> addresses;
};

}  // namespace

Placement::Placement(const ExecutorOptions& options) : WrappingBackend(cpu::backend()) {
  for (const auto& [pattern, device] : options.devices) patterns_.emplace_back(pattern, open(device, options.run));
  patterns_.emplace_back("*", open(options.run.device, options.run));
}

int Placement::open(const std::string& device, const RunOptions& options) {
  const DeviceName name = DeviceName::parse(device);
  const int placement = (name.is_gpu ? kFirstGpu : 0) + name.ordinal.value_or(0);
  if (name.is_gpu && !gpus_.contains(placement))
    gpus_[placement] = open_backend({.device = device, .tf32 = options.tf32, .autotune = options.autotune});
  return placement;
}

std::string Placement::device_of(const Origin& origin) {
  return strf("{}:{}", origin.placement < kFirstGpu ? "cpu" : "cuda", origin.placement % kFirstGpu);
}

const Backend& Placement::backend_of(const Origin& origin) const {
  return origin.placement < kFirstGpu ? inner() : *gpus_.at(origin.placement);
}

Graph Placement::place_nodes(const Graph& forward) const {
  return placed(forward, [&](const Node& node) {
    return std::ranges::find_if(patterns_,
                                [&](const auto& entry) { return glob_matches(entry.first, node.origin.source); })
        ->second;
  });
}

Graph Placement::join_groups(Graph lowered) {
  if (gpus_.empty()) return lowered;
  const std::vector<View> views = find_views(lowered);
  const int64_t count = std::ssize(lowered.nodes);
  Ints last_reader(lowered.values.size());
  for (int64_t index = 0; index < count; ++index) {
    for (const ValueId operand : lowered.nodes[index].operands) last_reader[operand] = index;
  }
  for (const ValueId output : lowered.outputs) last_reader[output] = count;

  Builder builder;
  Values values(lowered.values.size());
  assign(values, lowered.inputs, builder.inputs_like(lowered));
  for (int64_t begin = 0, end = 1; begin < count; begin = end++) {
    const Node& first = lowered.nodes[begin];
    if (first.origin.placement < kFirstGpu || !needs_kernel(first, views)) {
      const Builder::Scope scope(builder, first.origin);
      assign(values, first.results, builder.copy(first, look_up(values, first.operands)));
      continue;
    }
    const auto belongs = [&](const Node& node) {
      return node.origin.placement == first.origin.placement || !needs_kernel(node, views);
    };
    while (end < count && belongs(lowered.nodes[end])) ++end;
    add_group(builder, lowered, {begin, end}, first.origin, last_reader, values);
  }
  return builder.finish(look_up(values, lowered.outputs));
}

void Placement::add_group(Builder& builder, const Graph& lowered, Interval nodes, const Origin& origin,
                          const Ints& last_reader, Values& values) {
  Builder inner;
  Values inside(values.size());
  Values operands;
  ValueIds results;
  for (int64_t index = nodes.begin; index < nodes.end; ++index) {
    const Node& node = lowered.nodes[index];
    for (const ValueId operand : node.operands) {
      if (!inside[operand]) inside[operand] = inner.input(operands.emplace_back(values[operand]).type());
    }
    const Builder::Scope scope(inner, node.origin);
    assign(inside, node.results, inner.copy(node, look_up(inside, node.operands)));
    std::ranges::copy_if(node.results, std::back_inserter(results),
                         [&](ValueId result) { return last_reader[result] >= nodes.end; });
  }
  const Group& group =
      groups_.emplace_back(Group{{"group", {0, Arity::kAny}, infer_group}, inner.finish(look_up(inside, results))});
  const Builder::Scope scope(builder, origin);
  assign(values, results, builder.add_multiple(group, operands));
}

Types Placement::infer_group(const Signature& n) {
  const Graph& graph = static_cast<const Group&>(n.op).graph;
  return graph.types(graph.outputs);
}

PreparedKernel Placement::prepare(const KernelSpec& spec) const {
  if (spec.op->infer != infer_group) return inner().prepare(spec);
  const auto staged = std::make_shared<GpuGroup>(static_cast<const Group*>(spec.op)->graph, backend_of(spec.origin));
  return {[staged](const Buffers& b) { staged->run(b); }};
}

}  // namespace gradloom
