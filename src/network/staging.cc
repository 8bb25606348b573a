#include "network/staging.h"

namespace gradloom {

InputKinds kinds_of(const Forward& forward, size_t arrays) {
  InputKinds kinds(arrays, InputKind::kBatch);
  for (const std::string& name : sublist(forward.names, static_cast<int64_t>(arrays))) {
    kinds.push_back(name.empty() ? InputKind::kOther : InputKind::kWeight);
  }
  return kinds;
}

void place_in_stages(Forward& forward, const Arrangement& arrangement) {
  if (arrangement.mesh[kStageAxis] == 1) return;
  Staged staged = place_in_stages(forward.graph, kinds_of(forward, arrangement.has_samples.size()), arrangement.stages);
  const Values arguments = std::exchange(forward.arguments, {});
  const onnx::Names names = std::exchange(forward.names, {});
  for (const auto& [input, stage] : staged.inputs) {
    forward.arguments.push_back(arguments[input]);
    forward.names.push_back(names[input]);
    forward.stages.push_back(stage);
  }
  forward.graph = std::move(staged.graph);
}

}  // namespace gradloom
