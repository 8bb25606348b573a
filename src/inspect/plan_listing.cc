#include "inspect/plan_listing.h"

#include "onnx/emit/emit.h"
#include "ops/control.h"

namespace gradloom {
namespace {

bool is_backward(Role role) { return role == Role::kBackward || role == Role::kRecompute; }

std::pair<bool, int64_t> rank_of(const Graph& graph) {
  int64_t bytes = 0;
  for (const ValueId input : graph.inputs) bytes += graph.type(input).bytes();
  return {std::ranges::any_of(graph.nodes, [](const Node& node) { return is_backward(node.origin.role); }), bytes};
}

}  // namespace

void PlanListing::operator()(const Graph& lowered, const Plan& plan) {
  if (rank_of(lowered) < rank_ || plan.kernels.empty()) return;
  rank_ = rank_of(lowered);
  kernels_.clear();
  buffers_.clear();
  for (const KernelSpec& kernel : plan.kernels) {
    kernels_.push_back({std::string(kernel.is(op::kFused) ? "elementwise" : kernel.op->name), kernel.origin.source,
                        onnx::role_name(kernel.origin.role), kernel.flops});
  }
  // The copies of the results come after the last kernel, and count as its work.
  const auto kernel_at = [&](int step) { return std::min<size_t>(step, kernels_.size() - 1); };
  const auto role_at = [&](int step) { return plan.kernels[kernel_at(step)].origin.role; };
  for (const auto& [bytes, first, last, type] : plan.allocations) {
    if (bytes == 0) continue;
    buffers_.push_back({bytes, type ? to_string(*type) : "", kernel_at(first), kernel_at(last),
                        role_at(first) <= Role::kLoss && is_backward(role_at(last))});
  }
  std::ranges::stable_sort(buffers_, std::greater(), &TrainingPlan::Buffer::bytes);
}

}  // namespace gradloom
