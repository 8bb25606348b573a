#pragma once

#include "program/workspace.h"
#include "training/state.h"

namespace gradloom {

// Arrays that a program reads. They are not owned.
struct Batch {
  Types types;
  std::vector<void*> data;
  int64_t whole_samples = 0;    // if it is a part of a batch, the size of that
  std::vector<void*> uploaded;  // the same on the device, if a loader has brought it there
  int64_t first_sample = 0;     // if it is a part of a batch, where in that it begins
  int64_t longest_packed = 0;   // if its rows hold several sequences each, the most tokens that one may have
};

// A step's graph while it is being built, as one device would run it. It maps (batch..., state...) to
// (results..., next state...).
class StepGraph final : public StateAccess {
 public:
  StepGraph(Workspace& workspace, const Batch& batch);

  Workspace& workspace() { return workspace_; }
  Builder& builder() { return builder_; }
  Compiler& compiler() { return workspace_.compiler(); }
  const Values& batch() const { return batch_values_; }
  int64_t whole_samples() const { return batch_.whole_samples; }
  int64_t longest_packed() const { return batch_.longest_packed; }
  // The contents of one of the batch's arrays. The program is then used only for batches that have the same.
  Tensor specialize(size_t array);
  const std::map<size_t, Tensor>& specialized() const { return specialized_; }

  Value read(const StateKey& key, const Type& type) override;
  void write(const StateKey& key, Value next) override { writes_[key] = next; }
  // Among the graph's inputs, of state that has been read. The input has its name.
  int position_of(const StateKey& key) const;
  // That has been read, in order.
  const std::vector<StateKey>& keys() const { return keys_; }
  // Of the batch's arrays and of that state, in the same order.
  const std::vector<void*>& addresses() const { return inputs_; }
  const std::map<StateKey, Value>& writes() const { return writes_; }

  struct Finished {
    Graph graph;
    StateUpdates updates;
    std::vector<StateKey> keys;  // of the inputs after the batch's
  };
  Finished finish(Values results);

 private:
  Workspace& workspace_;
  const Batch& batch_;
  Builder builder_;
  Values batch_values_;
  std::map<size_t, Tensor> specialized_;
  std::vector<void*> inputs_;
  std::vector<StateKey> keys_;
  std::map<StateKey, Value> reads_;
  std::map<StateKey, Value> writes_;
};

}  // namespace gradloom
