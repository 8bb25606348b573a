#include "session/memory.h"

namespace gradloom {
namespace {

// Rounded up, so that it will do as a budget.
std::string size_text(int64_t bytes) {
  if (bytes >= 16 << 20) return strf("{}MiB", ceil_div(bytes, 1 << 20));
  return bytes >= 16 << 10 ? strf("{}KiB", ceil_div(bytes, 1 << 10)) : strf("{}B", bytes);
}

}  // namespace

StateBytes count_state(const Network& network, Workspace& workspace, std::optional<Position> position) {
  const auto& initializers = network.model().graph.initializers;
  const std::string prefix = Weight().key();
  StateBytes bytes;
  for (const auto& [name, initializer] : initializers) bytes.weights += type_of(initializer.value).bytes();
  for (const auto& [key, tensor] : workspace.state()) {
    const Holding holding = workspace.holding(key);
    const Type whole = workspace.whole_type(key);
    const bool is_weight = key.starts_with(prefix);
    (is_weight ? bytes.weights : bytes.optimizer) +=
        holding.local_type(whole, position.value_or(workspace.position())).bytes();
    // The state shares the model's memory, or has it released, unless it is a wider copy.
    const Type stored = is_weight ? type_of(initializers.at(key.substr(prefix.size())).value) : Type();
    if (is_weight && (stored == whole || holding != Holding())) bytes.weights -= stored.bytes();
  }
  return bytes;
}

TrainingPlan::Memory count_memory(const Network& network, Workspace& workspace, const Position& position,
                                  std::optional<int64_t> budget) {
  const StateBytes held = count_state(network, workspace, position);
  return {.total = held.total() + workspace.arena_bytes(),
          .weights = held.weights,
          .optimizer = held.optimizer,
          .arena = workspace.arena_bytes(),
          .arena_lower_bound = workspace.arena_lower_bound(),
          .budget = budget};
}

std::string describe_largest(const Graph& lowered, const Plan& plan) {
  const auto largest = std::ranges::max_element(plan.allocations, {}, &Allocation::bytes);
  if (largest == plan.allocations.end() || largest->first == std::ssize(plan.steps)) return "";
  return strf("{} for {} in '{}'", size_text(largest->bytes), largest->type ? to_string(*largest->type) : "scratch",
              lowered.nodes[plan.steps[largest->first]].origin.source);
}

std::string describe_shortfall(int64_t budget, const StateBytes& state, int64_t arena_bytes,
                               const std::string& largest) {
  return strf(
      "a memory budget of {} is too small; the least is {}: {} of weights, {} of optimizer state, and an arena of "
      "{}{}. "
      "A smaller --batch-size, --precision bf16, --optimizer sgd, --freeze or --lora may need less",
      size_text(budget), size_text(state.total() + arena_bytes), size_text(state.weights), size_text(state.optimizer),
      size_text(arena_bytes), largest.empty() ? "" : ", whose largest buffer is " + largest);
}

}  // namespace gradloom
