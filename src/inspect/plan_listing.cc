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

// Kernels that run in bands are listed one by one, so that each layer keeps its own work.
Listed list(const KernelSpec& kernel, std::vector<TrainingPlan::Kernel>& listing) {
  const auto add = [&](const KernelSpec& spec, int64_t times) {
    listing.push_back({std::string(spec.is(op::kFused) ? "elementwise" : spec.op->name), spec.origin.source,
                       onnx::role_name(spec.origin.role), spec.flops * static_cast<double>(times)});
    return listing.size() - 1;
  };
  if (!kernel.attributes.has(attr::kIndependent)) {
    const size_t position = add(kernel, 1);
    return {std::vector(kernel.results.size(), position), position};
  }
  const Graph& band = *kernel.regions[0];
  std::vector<size_t> makers(band.values.size(), listing.size());
  for (const Node& node : band.nodes) {
    const size_t maker = node.is(op::kReshape) ? makers[node.operands[0]]
                                               : add(KernelSpec::of(band, node), kernel.attributes[attr::kLength]);
    for (const ValueId result : node.results) makers[result] = maker;
  }
  return {look_up(makers, band.outputs), listing.size() - 1};
}

}  // namespace

void PlanListing::operator()(const Graph& lowered, const Plan& plan) {
  if (rank_of(lowered) < rank_ || plan.kernels.empty()) return;
  rank_ = rank_of(lowered);
  kernels_.clear();
  buffers_.clear();
  std::vector<Listed> steps;
  for (const KernelSpec& kernel : plan.kernels) steps.push_back(list(kernel, kernels_));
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
