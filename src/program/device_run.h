// What a compiled step has on an accelerator: a place for each array, and its task as one graph.
#pragma once

#include "program/step_graph.h"

namespace gradloom {

class DeviceRun {
 public:
  // `keys` are those of the step's inputs after the batch's arrays.
  DeviceRun(Workspace& workspace, size_t arrays, const std::vector<StateKey>& keys, const Graph& step);

  // Has an unfused step read each weight's 16-bit copy, in place of rounding the weight, and write that with the
  // weight.
  Graph with_rounded_weights(Graph step, StateUpdates& updates);
  // Finds the places. State that the step does not use gets none.
  void place(const Compiled& compiled, const StateUpdates& updates);

  // Copies the batch's arrays to their places, so that one capture serves every slot and every part, and brings the
  // state up to date.
  void load(std::span<void* const> arrays);
  // Both queue work, and do not wait.
  void run(Plan& plan);
  void run(Plan& plan, Interval launches, void* kept);

  const std::vector<void*>& outputs() const { return outputs_; }

 private:
  void* add_place(const Type& type);

  Workspace& workspace_;
  DeviceState& state_;
  std::vector<DeviceState::Copy*> copies_;  // for each input; null for the batch's
  std::vector<DeviceState::Copy*> used_, written_;
  Ints array_bytes_;
  std::vector<std::shared_ptr<void>> memory_;
  std::vector<void*> inputs_, outputs_;
  std::function<void()> captured_;  // the whole task, for that arena
  const void* captured_arena_ = nullptr;
};

}  // namespace gradloom
