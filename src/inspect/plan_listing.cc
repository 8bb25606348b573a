#include "inspect/plan_listing.h"

#include "onnx/emit/emit.h"
#include "ops/control.h"
#include "ops/flops.h"
#include "ops/storage.h"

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
  if (rank_of(lowered) < rank_ || plan.steps.empty()) return;
  rank_ = rank_of(lowered);
  kernels_.clear();
  buffers_.clear();
  for (const int index : plan.steps) {
    const Node& node = lowered.nodes[index];
    const Node& core = core_of(node);
    kernels_.push_back({std::string(core.is(op::kFused) ? "elementwise" : core.op->name), node.origin.source,
                        onnx::role_name(node.origin.role), count_flops(lowered, node)});
  }
  // The copies of the results come after the last kernel, and count as its work.
  const auto kernel_at = [&](int step) { return std::min<size_t>(step, kernels_.size() - 1); };
  const auto role_at = [&](int step) { return lowered.nodes[plan.steps[kernel_at(step)]].origin.role; };
  for (const auto& [bytes, first, last, type] : plan.allocations) {
    if (bytes == 0) continue;
    buffers_.push_back({bytes, type ? to_string(*type) : "", kernel_at(first), kernel_at(last),
                        role_at(first) <= Role::kLoss && is_backward(role_at(last))});
  }
  std::ranges::stable_sort(buffers_, std::greater(), &TrainingPlan::Buffer::bytes);
}

}  // namespace gradloom
