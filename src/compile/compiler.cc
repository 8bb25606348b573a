#include "compile/compiler.h"

#include <cstdlib>
#include <filesystem>

#include "base/os/atomic_file.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "ops/constant.h"
#include "ops/host.h"
#include "ops/ops.h"
#include "ops/quantized.h"
#include "passes/loss_scale.h"
#include "passes/recompute.h"

namespace gradloom {
namespace {

// Packing the arena loses a little, by an amount that is known only afterwards.
constexpr int kPackingAttempts = 4;
constexpr int64_t kSmallWeightElements = 1 << 14;
// A chunk of logits may take this share of a GPU's memory.
constexpr int64_t kChunksPerDevice = 64;

bool verifies() {
  static const bool is_set = std::getenv("GRADLOOM_VERIFY") != nullptr;
  return is_set;
}

// Quantized weights are constants, and as text they would fill a disk.
std::string dump_of(const Graph& graph) {
  constexpr int64_t kMostElements = 1 << 22;
  constexpr int64_t kLargeElements = 1 << 10;
  const auto elements = [&](const Node& node) {
    return node.is(op::kConstant) ? graph.type(node.results[0]).size() : 0;
  };
  int64_t total = 0;
  for (const Node& node : graph.nodes) total += elements(node);
  if (total <= kMostElements) return to_text(graph);
  const Graph outline = rewrite(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    return elements(node) > kLargeElements ? Values{full(builder, graph.type(node.results[0]), 0)}
                                           : builder.copy(node, operands);
  });
  return to_text(outline) + "# Zeros stand for the large constants.\n";
}

void add_host_ops(const Graph& graph, std::vector<const Op*>& operators) {
  for (const Node& node : graph.nodes) {
    if (HostOp::of(*node.op) != nullptr) operators.push_back(node.op);
    for (const Region& region : node.regions) add_host_ops(*region, operators);
  }
}

// Every pass builds the graph again, so one is not run where it can have nothing to do.
bool has_any(const Graph& graph, std::initializer_list<const Op*> operators) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return std::ranges::count(operators, node.op) > 0 ||
           std::ranges::any_of(node.regions, [&](const Region& region) { return has_any(*region, operators); });
  });
}

bool has_halves(const Graph& graph) {
  return std::ranges::any_of(graph.values, [](const Graph::Definition& value) { return is_half(value.type.dtype); }) ||
         std::ranges::any_of(graph.nodes, [](const Node& node) {
           return std::ranges::any_of(node.regions, [](const Region& region) { return has_halves(*region); });
         });
}

// Whether a few of some value would fill a core's cache.
bool strains_cache(const Graph& graph, Cores cores) {
  return cores.count > 0 && std::ranges::any_of(graph.values, [&](const Graph::Definition& value) {
           return value.type.bytes() >= cores.cache_bytes / 2;
         });
}

std::vector<Work> work_of(const Graph& graph, const Plan& plan) {
  Flags is_output(graph.values.size());
  for (const ValueId output : graph.outputs) is_output[output] = true;
  std::vector<Work> order;
  for (const PlannedKernel& kernel : plan.kernels) {
    Work& work = order.emplace_back(Work{kernel.node});
    for (const ValueId result : graph.nodes[kernel.node].results)
      work.in_place_bytes += is_output[result] ? 0 : graph.type(result).bytes();
  }
  for (const Allocation& allocation : plan.allocations) {
    if (allocation.first == std::ssize(order)) continue;
    Work& work = order[allocation.first];
    allocation.type ? work.in_place_bytes -= allocation.bytes : work.scratch_bytes += allocation.bytes;
  }
  return order;
}

}  // namespace

Compiler::Compiler(const Backend& backend, const RunOptions& options)
    : backend_(backend),
      precision_(options.precision),
      disabled_(options.disabled_passes),
      custom_passes_(options.custom_passes),
      dump_folder_(options.dump_folder) {
  for (const std::string& name : disabled_) {
    if (find_pass(name).name == "legalize")
      throw UsageError("the pass 'legalize' cannot be disabled: the back end needs it");
  }
  std::error_code error;
  if (!dump_folder_.empty()) std::filesystem::create_directories(dump_folder_, error);
  check(!error, "cannot make the folder {}: {}", dump_folder_, error.message());
}

Graph Compiler::prepare_forward(Graph graph) {
  inspect("import", graph);
  apply({"dead-code", "simplify", "fold-constants", "cse", "simplify", "recognize", "simplify", "layout", "simplify",
         "cse"},
        graph);
  return graph;
}

Graph Compiler::customize(Graph forward) {
  for (const CustomPass& pass : custom_passes_) {
    with_context(strf("the pass '{}'", pass.name), [&] {
      std::vector<const Op*> operators = all_ops();
      add_host_ops(forward, operators);
      Graph result = parse_text(pass.rewrite(to_text(forward)), operators);
      verify(result);
      for (const auto part : {&Graph::inputs, &Graph::outputs}) {
        const Types before = forward.types(forward.*part);
        const Types after = result.types(result.*part);
        check(after == before, "it changed the graph's {} from {} to {}", part == &Graph::inputs ? "inputs" : "outputs",
              join(before), join(after));
      }
      forward = std::move(result);
    });
    inspect("custom", forward);
  }
  return forward;
}

Graph Compiler::trim(Graph forward) {
  if (has_any(forward, {&op::kSlice, &op::kGather})) apply({"push-slices"}, forward);
  if (skips_rows(forward)) apply({"mark-padding"}, forward);
  return forward;
}

Graph Compiler::portable(Graph graph) {
  apply({"widen", "inline", "dead-code", "simplify", "fold-constants", "cse"}, graph);
  if (precision_ != Precision::kFp32) choose_kernels(graph);
  return graph;
}

Graph Compiler::tidy(Graph graph) {
  inspect("step", graph);
  const bool has_gradients =
      std::ranges::any_of(graph.nodes, [](const Node& node) { return node.origin.role == Role::kBackward; });
  if ((has_gradients || precision_ != Precision::kFp32) && has_halves(graph)) apply({"widen"}, graph);
  // Each weight's update repeats the same numbers, which are most of the graph until they are merged.
  apply({"cse"}, graph);
  if (has_any(graph, {&op::kCall, &op::kJoined, &op::kIf, &op::kScan, &op::kWhile}))
    apply({"inline", "hoist", "dead-code"}, graph);
  if (has_any(graph, {&op::kPad})) apply({"join-pads"}, graph);
  apply({"simplify", "fold-constants", "cse"}, graph);
  return graph;
}

Graph Compiler::unfused(Graph graph) {
  graph = tidy(std::move(graph));
  if (backend_.device_memory() > 0 && precision_ != Precision::kFp32) apply({"keep-statistics"}, graph);
  choose_kernels(graph);
  const ConvertsItself converts = std::bind_front(&Backend::converts, &backend_);
  if (has_halves(graph))
    apply({"fuse-converts", [&](const Graph& old) { return fuse_converts(old, converts); }}, graph);
  // A loop would otherwise round its weights in every iteration.
  if (!is_host(backend_.device()) && has_any(graph, {&op::kScan})) apply({"hoist"}, graph);
  return graph;
}

Graph Compiler::fused(Graph graph, bool saves_less) {
  if (const Cores cores = backend_.cores(); saves_less && strains_cache(graph, cores))
    apply({"recompute-cheap", [&](const Graph& old) { return recompute_cheap(old, cores.cache_bytes / 2); }}, graph);
  const bool is_on_device = !is_host(backend_.device());
  if (is_on_device && has_halves(graph)) apply({"pad-products"}, graph);
  apply({"fuse"}, graph);
  if (!is_on_device) return graph;
  const KeepsJoined keeps = std::bind_front(&Backend::keeps_joined, &backend_);
  if (saves_less) apply({"join-epilogues", [&](const Graph& old) { return join_epilogues(old, keeps); }}, graph);
  // Under a limit, each large gradient is freed as soon as it is made.
  const int64_t most_elements = arena_limit_ == INT64_MAX ? INT64_MAX : kSmallWeightElements;
  apply({"join-updates", [&](const Graph& old) { return join_updates(old, most_elements); }, false}, graph);
  return graph;
}

Graph Compiler::lower(Graph graph) { return fused(unfused(std::move(graph)), true); }

Compiled Compiler::plan(Graph lowered, const StateUpdates& updates, const Overlap& overlap) {
  if (const Cores cores = backend_.cores(); strains_cache(lowered, cores))
    apply({"band", [&](const Graph& old) { return run_in_bands(old, cores.count, cores.cache_bytes); }}, lowered);
  return fit(std::move(lowered), updates, overlap);
}

Compiled Compiler::compile(Graph step, const StateUpdates& updates, const Overlap& overlap) {
  if (arena_limit_ == INT64_MAX || (is_host(backend_.device()) && !strains_cache(step, backend_.cores())))
    return plan(fused(std::move(step), true), updates, overlap);
  Compiled usual = plan(fused(step, true), updates, overlap);
  if (overlap.bytes(usual.plan) <= arena_limit_) return usual;
  // Bands, epilogues and what the backward pass repeats anyway, leave a tight limit less to choose from.
  Compiled plain = fit(fused(std::move(step), false), updates, overlap);
  return std::move(overlap.bytes(plain.plan) < overlap.bytes(usual.plan) ? plain : usual);
}

Compiled Compiler::fit(Graph lowered, const StateUpdates& updates, const Overlap& overlap) {
  const auto planned = [&](Graph graph) {
    Plan plan = make_plan(graph, updates, backend_, overlap.phases);
    return Compiled{std::move(graph), std::move(plan)};
  };
  Compiled whole = planned(std::move(lowered));
  if (overlap.bytes(whole.plan) <= arena_limit_ || is_disabled("recompute")) return whole;
  const std::vector<Work> order = work_of(whole.graph, whole.plan);
  const int64_t slots = std::max<int64_t>(overlap.slots, 1);
  int64_t limit = (arena_limit_ - overlap.other_bytes) / slots;
  for (int attempt = 0; attempt < kPackingAttempts; ++attempt) {
    std::optional<Graph> graph = recompute_within(whole.graph, order, limit);
    if (!graph) break;
    inspect("recompute", *graph);
    Compiled smaller = planned(std::move(*graph));
    if (overlap.bytes(smaller.plan) <= arena_limit_) return smaller;
    limit -= ceil_div(overlap.bytes(smaller.plan) - arena_limit_, slots) << attempt;
  }
  Compiled least = planned(recompute_most(whole.graph, order));
  inspect("recompute", least.graph);
  return std::move(overlap.bytes(least.plan) < overlap.bytes(whole.plan) ? least : whole);
}

void Compiler::choose_kernels(Graph& graph) {
  // Nothing is merged after this: decompositions repeat cheap work on purpose, so that it need not be stored.
  const auto legalize_with = [&](const KeepsComposite& keeps) {
    apply({"legalize", [&](const Graph& old) { return legalize(old, keeps); }}, graph);
  };
  // Quantized weights stay whole until each product has its own. Without a kernel, it then unpacks just before it runs.
  bool is_quantized = false;
  legalize_with([&](const Graph& owner, const Node& node) {
    is_quantized = is_quantized || node.is(op::kDequantize);
    return node.is(op::kDequantize) || backend_.keeps(owner, node);
  });
  if (skips_rows(graph)) apply({"mask-products"}, graph);
  apply({"fuse-addends"}, graph);
  const int64_t chunk_bytes = std::max(kHostChunkBytes, backend_.device_memory() / kChunksPerDevice);
  apply({"chunk-logits", [&](const Graph& old) { return chunk_logits(old, chunk_bytes); }}, graph);
  if (is_quantized) {
    apply({"fuse-dequantize"}, graph);
    legalize_with(std::bind_front(&Backend::keeps, &backend_));
  }
  if (precision_ != Precision::kFp32) apply({precision_ == Precision::kBf16 ? "bf16" : "fp16"}, graph);
  verify_loss_scale(graph);
}

bool Compiler::skips_rows(const Graph& graph) const {
  return backend_.skips_rows(precision_ == Precision::kBf16 ? DType::kBF16 : DType::kF32) &&
         !is_disabled("mask-products") && has_any(graph, {&op::kAttention, &op::kAttentionGrad});
}

bool Compiler::is_disabled(std::string_view pass) const {
  return std::ranges::find(disabled_, pass) != disabled_.end();
}

void Compiler::apply(const Pass& pass, Graph& graph) {
  if (is_disabled(pass.name)) return;
  graph = run_pass(pass, graph);
  inspect(pass.name, graph);
}

void Compiler::apply(std::initializer_list<std::string_view> names, Graph& graph) {
  for (const std::string_view name : names) apply(find_pass(name), graph);
}

void Compiler::inspect(std::string_view stage, const Graph& graph) {
  if (!dump_folder_.empty()) {
    try {
      AtomicFile file(strf("{}/{:03}-{}.ir", dump_folder_, dumps_++, stage));
      file.write(dump_of(graph));
      file.commit();
    } catch (const Error& error) {
      if (!report_dump_) throw;
      report_dump_(error.what());
      dump_folder_.clear();
    }
  }
  if (verifies()) with_context(strf("after '{}'", stage), [&] { verify(graph); });
}

}  // namespace gradloom
