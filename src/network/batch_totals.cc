#include "network/batch_totals.h"

#include "ops/elementwise.h"

namespace gradloom {

IndivisibleLoss::IndivisibleLoss(const std::string& loss, const std::string& reason)
    : UsageError(strf("{} cannot be computed in micro-batches, which needs a function of sums or means over the "
                      "samples: {}. Leave out --micro-batches; ranks can still share a whole batch",
                      loss, reason)) {}

void read_totals(const BatchPart& part, StepGraph& step, Forward& forward) {
  const size_t outputs = forward.graph.outputs.size();
  try {
    forward.graph = settle_sums(forward.graph, part);
  } catch (const Error& error) {
    throw IndivisibleLoss("the loss", error.what());
  }
  for (size_t output = outputs; output < forward.graph.outputs.size(); ++output) {
    const Type& type = forward.graph.type(forward.graph.outputs[output]);
    // Batches of other shapes may have other sums.
    const StateKey key = {StateKey::Kind::kTotal, "", strf("{}/{}", output - outputs, type)};
    forward.totals.emplace_back(key, output);
    forward.names.emplace_back();
    forward.arguments.push_back(step.read(key, type));
  }
}

void add_to(StepGraph& step, const StateKey& key, Value term) { step.write(key, step.read(key, term.type()) + term); }

void add_to_totals(StepGraph& step, const Forward& forward, const Values& outputs) {
  const Builder::Scope scope(step.builder(), {.role = Role::kLoss});
  for (const auto& [key, output] : forward.totals) add_to(step, key, outputs[output]);
}

void clear_totals(Workspace& workspace) {
  for (const auto& [key, total] : workspace.declared()) {
    if (key.kind == StateKey::Kind::kTotal) workspace.clear(key);
  }
}

}  // namespace gradloom
