#include "network/memory.h"

namespace gradloom {

StateBytes count_state(const Network& network, Workspace& workspace, std::optional<Position> position) {
  const auto& initializers = network.model().graph.initializers;
  StateBytes bytes;
  for (const auto& [name, initializer] : initializers) bytes.weights += type_of(initializer.value).bytes();
  for (const auto& [key, tensor] : workspace.state()) {
    const Holding holding = workspace.holding(key);
    const Type whole = workspace.whole_type(key);
    const bool is_weight = key.kind == StateKey::Kind::kWeight;
    (is_weight ? bytes.weights : bytes.optimizer) +=
        holding.local_type(whole, position.value_or(workspace.position())).bytes();
    // The state shares the model's memory, or has it released, unless it is a wider copy.
    const Type stored = is_weight ? type_of(initializers.at(key.parameter).value) : Type();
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

}  // namespace gradloom
