#include "program/step_graph.h"

namespace gradloom {

StepGraph::StepGraph(Workspace& workspace, const Batch& batch)
    : workspace_(workspace), batch_(batch), batch_values_(builder_.inputs(batch.types)), inputs_(batch.data) {}

Tensor StepGraph::specialize(size_t array) {
  workspace_.reads_batches_whole = true;
  Tensor contents = uninitialized(batch_.types[array]);
  std::copy_n(static_cast<const std::byte*>(batch_.data[array]), contents.bytes(), contents.data());
  return specialized_[array] = contents;
}

Value StepGraph::read(const StateKey& key, const Type& type) {
  if (!reads_.contains(key)) {
    workspace_.add_state(key, type);
    check(workspace_.whole_type(key) == type, "the state '{}' is {}, expected {}", key.name(),
          workspace_.whole_type(key), type);
    inputs_.push_back(workspace_.address_of(key));
    reads_[key] = builder_.input(type, key.name());
    keys_.push_back(key);
  }
  return reads_[key];
}

int StepGraph::position_of(const StateKey& key) const {
  const ValueIds& inputs = builder_.graph().inputs;
  return static_cast<int>(std::ranges::lower_bound(inputs, reads_.at(key).id()) - inputs.begin());
}

StepGraph::Finished StepGraph::finish(Values results) {
  StateUpdates updates;
  for (const auto& [key, next] : writes_) {
    read(key, next.type());
    updates.push_back({static_cast<int>(results.size()), position_of(key)});
    results.push_back(next);
  }
  return {builder_.finish(results), updates, keys_};
}

}  // namespace gradloom
