#include "session/memory.h"

namespace gradloom {

StateBytes count_state(const Network& network, Workspace& workspace) {
  StateBytes bytes;
  Arrays others = workspace.state();
  for (const auto& [name, initializer] : network.model().graph.initializers) {
    const Tensor& value = initializer.value;
    const auto held = others.extract(Weight{{name}}.key());
    bytes.weights += static_cast<int64_t>(value.bytes());
    if (held && held.mapped().data() != value.data()) bytes.weights += static_cast<int64_t>(held.mapped().bytes());
  }
  for (const auto& [name, tensor] : others) bytes.optimizer += static_cast<int64_t>(tensor.bytes());
  return bytes;
}

}  // namespace gradloom
