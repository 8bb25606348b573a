#include "inspect/plan_listing.h"

#include "onnx/emit/emit.h"
#include "ops/control.h"
#include "ops/movement.h"

namespace gradloom {
namespace {

bool is_backward(Role role) { return role == Role::kBackward || role == Role::kRecompute; }

std::pair<bool, int64_t> rank_of(const Graph& graph) {
  int64_t bytes = 0;
  for (const ValueId input : graph.inputs) bytes += graph.type(input).bytes();
  return {std::ranges::any_of(graph.nodes, [](const Node& node) { return is_backward(node.origin.role); }), bytes};
}

// Where a planned kernel is in the listing.
struct Listed {
  std::vector<size_t> makers;  // for each result
  size_t last;
};

// The parts of a compound kernel are listed one by one, so that each layer keeps its own work. The first stands
// for the whole in what cannot be divided.
Listed list(const PlannedKernel& kernel, std::vector<TrainingPlan::Kernel>& listing) {
  const size_t first = listing.size();
  const auto add = [&](const KernelSpec& spec, int64_t times) {
    TrainingPlan::Kernel& listed = listing.emplace_back();
    listed = {.op = std::string(spec.is(op::kFused) ? "elementwise" : spec.op->name),
              .layer = spec.origin.source,
              .role = onnx::role_name(spec.origin.role),
              .flops = spec.flops * static_cast<double>(times),
              .types = strf("({}) -> {}", join(spec.operands), join(spec.results))};
    if (listing.size() > first + 1) return listing.size() - 1;
    std::tie(listed.bytes, listed.launches, listed.slow_path) =
        std::tie(kernel.traffic, kernel.launches, kernel.slow_path);
    return first;
  };
  if (!kernel.is_compound()) return {std::vector(kernel.results.size(), add(kernel, 1)), first};
  const int64_t times = kernel.is(op::kScan) ? kernel.attributes[attr::kLength] : 1;
  const Graph& region = *kernel.regions[0];
  std::vector<size_t> makers(region.values.size(), listing.size());
  for (const Node& node : region.nodes) {
    const size_t maker = node.is(op::kReshape) ? makers[node.operands[0]] : add(KernelSpec::of(region, node), times);
    for (const ValueId result : node.results) makers[result] = maker;
  }
  return {look_up(makers, region.outputs), listing.size() - 1};
}

}  // namespace

void PlanListing::operator()(const Graph& lowered, const Plan& plan) {
  if (rank_of(lowered) < rank_ || plan.kernels.empty()) return;
  rank_ = rank_of(lowered);
  kernels_.clear();
  buffers_.clear();
  std::vector<Listed> steps;
  for (const PlannedKernel& kernel : plan.kernels) steps.push_back(list(kernel, kernels_));
  // The copies of the results come after the last kernel, and count as its work.
  const auto step_at = [&](int step) { return std::min<size_t>(step, steps.size() - 1); };
  const auto role_at = [&](int step) { return plan.kernels[step_at(step)].origin.role; };
  for (const auto& [bytes, first, last, type, result] : plan.allocations) {
    if (bytes == 0) continue;
    buffers_.push_back({bytes, type ? to_string(*type) : "", steps[step_at(first)].makers[result],
                        steps[step_at(last)].last, role_at(first) <= Role::kLoss && is_backward(role_at(last))});
  }
  std::ranges::stable_sort(buffers_, std::greater(), &TrainingPlan::Buffer::bytes);
}

}  // namespace gradloom
