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

Value StepGraph::read(const std::string& name, const Type& type) {
  if (!reads_.contains(name)) {
    workspace_.add_state(name, type);
    check(workspace_.whole_type(name) == type, "the state '{}' is {}, expected {}", name, workspace_.whole_type(name),
          type);
    inputs_.push_back(workspace_.address_of(name));
    reads_[name] = builder_.input(type, name);
  }
  return reads_[name];
}

int StepGraph::position_of(const std::string& name) const {
  const ValueIds& inputs = builder_.graph().inputs;
  return static_cast<int>(std::ranges::lower_bound(inputs, reads_.at(name).id()) - inputs.begin());
}

StepGraph::Finished StepGraph::finish(Values results) {
  StateUpdates updates;
  for (const auto& [name, next] : writes_) {
    read(name, next.type());
    updates.push_back({static_cast<int>(results.size()), position_of(name)});
    results.push_back(next);
  }
  return {builder_.finish(results), updates};
}

}  // namespace gradloom
