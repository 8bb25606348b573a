#include "step/update.h"

#include "ops/elementwise.h"
#include "training/optimizer.h"
#include "training/schedule.h"

namespace gradloom {
namespace {

void check_groups(const std::vector<ParameterGroup>& groups, const std::vector<Weight>& weights) {
  onnx::Names patterns;
  for (const ParameterGroup& group : groups) patterns.push_back(group.pattern);
  check_patterns("--group", patterns, {weights.begin(), weights.end()});
}

ParameterGroup group_of(const Weight& weight, const std::vector<ParameterGroup>& groups) {
  ParameterGroup own;
  for (const ParameterGroup& group : groups) {
    if (!matches(group.pattern, weight)) continue;
    if (group.learning_rate) own.learning_rate = group.learning_rate;
    if (group.weight_decay) own.weight_decay = group.weight_decay;
  }
  return own;
}

}  // namespace

Value update_weights(const Network& network, const Optimizer& optimizer, const std::map<std::string, Value>& gradients,
                     const Moment& moment, StateAccess& state) {
  check_groups(optimizer.groups, network.weights());
  if (optimizer.average_decay) network.keep_averages();
  std::vector<const Weight*> weights;
  std::vector<Trainable> parameters;
  for (const Weight& weight : network.weights()) {
    if (!gradients.contains(weight.name)) continue;  // as in PyTorch, it is not decayed either
    const Value gradient = gradients.at(weight.name);
    weights.push_back(&weight);
    parameters.push_back({weight.name, state.read(weight.key(), gradient.type()), gradient, weight.is_matrix,
                          weight.is_transposed, group_of(weight, optimizer.groups), network.follows_precedent()});
  }
  Builder& builder = moment.step.builder();
  const Value factor = rate_factor(optimizer, moment.step, moment.steps);
  const Values next = add_update(optimizer, parameters, factor, moment.updates, state);
  for (size_t i = 0; i < weights.size(); ++i) {
    state.write(weights[i]->key(), next[i]);
    if (!optimizer.average_decay) continue;
    const Builder::Scope scope(builder, {.role = Role::kOptimize, .source = weights[i]->name});
    const StateKey key = weights[i]->average_key();
    state.write(key, next_average(state.read(key, next[i].type()), next[i], *optimizer.average_decay, moment.updates));
  }
  const Builder::Scope scope(builder, {.role = Role::kSchedule});
  return optimizer.learning_rate * factor;
}

}  // namespace gradloom
