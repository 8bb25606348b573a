#include "session/update.h"

#include "training/optimizer.h"

namespace gradloom {

Value update_weights(const Network& network, const Optimizer& optimizer, const std::map<std::string, Value>& gradients,
                     const Moment& moment, StateAccess& state) {
  std::vector<Trainable> parameters;
  onnx::Names keys;
  for (const Weight& weight : network.weights()) {
    if (!gradients.contains(weight.name)) continue;  // as in PyTorch, it is not decayed either
    const Value gradient = gradients.at(weight.name);
    parameters.push_back({weight.name, state.read(keys.emplace_back(weight.key()), gradient.type()), gradient});
  }
  const Value rate = learning_rate(optimizer, moment.step, moment.steps);
  const Values weights = add_update(optimizer, parameters, rate, moment.updates, state);
  for (size_t i = 0; i < weights.size(); ++i) state.write(keys[i], weights[i]);
  return rate;
}

}  // namespace gradloom
