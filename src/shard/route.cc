#include "shard/route.h"

#include "ops/flops.h"
#include "ops/movement.h"

namespace gradloom {

Route::Route(const GlobalStep& step, int stages)
    : step_(step),
      graph_(step.graph),
      is_phased_(!step.last_phases.empty()),
      inputs_(graph_.values.size()),
      stages_(graph_.values.size()),
      phases_(graph_.values.size()),
      readers_(graph_.values.size()) {
  if (stages == 1) return;
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    const Stages& held = (inputs_[graph_.inputs[i]] = &step.inputs[i])->holding.stages;
    stages_[graph_.inputs[i]] = held.empty() ? kAnywhere : held[0];
  }
  for (const Node& node : graph_.nodes) {
    const int stage = choose_stage(node);
    for (const ValueId result : node.results) stages_[result] = stage;
    for (const ValueId operand : node.operands) add_reader(operand, stage);
  }
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    for (int stage = 0; stage < stages; ++stage) {
      if (step.outputs[i].holding.is_on(stage)) add_reader(graph_.outputs[i], stage);
    }
  }
  if (is_phased_) choose_phases();
}

// What must reach a stage for it to have this value.
ValueId Route::source_of(ValueId value) const {
  const Node* node = graph_.producer(value);
  return node != nullptr && node->is(op::kBroadcast) ? source_of(node->operands[0]) : value;
}

// Activations pass only to later stages, and gradients only to earlier ones. An update runs where its state is.
int Route::choose_stage(const Node& node) const {
  if (node.is(op::kBroadcast) || node.operands.empty()) return kAnywhere;
  ValueIds placed;
  for (const ValueId operand : node.operands) {
    if (stages_[source_of(operand)] != kAnywhere) placed.push_back(source_of(operand));
  }
  const auto is_scalar = [&](ValueId value) { return graph_.type(value).size() <= 1; };
  if (placed.empty() && std::ranges::all_of(chain(node.operands, node.results), is_scalar)) return kAnywhere;
  if (node.origin.role >= Role::kOptimize && !placed.empty()) {
    return stages_[std::ranges::max(placed, {}, [&](ValueId value) {
      return std::pair(inputs_[value] != nullptr && inputs_[value]->is_written, graph_.type(value).size());
    })];
  }
  int stage = node.origin.placement;
  for (const ValueId operand : placed) {
    const Node* producer = graph_.producer(operand);
    if (producer == nullptr) continue;
    if (node.origin.role <= Role::kLoss) stage = std::max(stage, stages_[operand]);
    if (producer->origin.role == Role::kBackward) stage = std::min(stage, stages_[operand]);
  }
  return stage;
}

void Route::add_reader(ValueId value, int stage) {
  value = source_of(value);
  if (stage == kAnywhere || stages_[value] == kAnywhere || stages_[value] == stage) return;
  if (inputs_[value] != nullptr && inputs_[value]->holding.is_on(stage)) return;
  Stages& readers = readers_[value];
  if (const auto place = std::ranges::lower_bound(readers, stage); place == readers.end() || *place != stage) {
    readers.insert(place, stage);
  }
}

// Micro-batches overlap, so all that changes state is left to a stage's last phase, which they pass in order.
void Route::choose_phases() {
  Flags is_awaited(graph_.values.size());  // by another stage
  for (ValueId value = 0; value < std::ssize(is_awaited); ++value) is_awaited[value] = !readers_[value].empty();
  for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
    if (!any(look_up(is_awaited, node->results))) continue;
    for (const ValueId operand : node->operands) is_awaited[operand] = true;
  }
  for (const Node& node : graph_.nodes) {
    const int stage = stages_[node.results[0]];
    if (stage == kAnywhere) continue;
    Phase phase = node.origin.role >= Role::kBackward ? kBackwardPhase : kForwardPhase;
    const bool can_wait = phase == kBackwardPhase && !any(look_up(is_awaited, node.results));
    if (can_wait && count_flops(graph_, node) > 0) phase = kDeferredPhase;
    for (const ValueId operand : node.operands) {
      const ValueId source = source_of(operand);
      if (inputs_[source] != nullptr && inputs_[source]->is_written) phase = kDeferredPhase;
      const bool is_received = std::ranges::count(readers_[source], stage) > 0;
      phase = std::max(phase, is_received ? phase_of_link(stages_[source], stage) : phases_[source]);
    }
    for (const ValueId result : node.results) {
      phases_[result] = std::min(phase, step_.last_phases[stage]);
      check(std::ranges::all_of(readers_[result], [&](int to) { return phases_[result] <= phase_of_link(stage, to); }),
            "node '{}' cannot run in a pipeline: another stage needs its result, and it reads a running statistic that "
            "training changes; keep all its readers in one stage with --stage-start, or give --batch-norm frozen",
            node.origin.source);
    }
  }
}

}  // namespace gradloom
