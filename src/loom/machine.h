// A saved step's state and programs, planned for this processor.
#pragma once

#include "loom/description.h"
#include "plan/plan.h"

namespace gradloom::loom {

class Machine {
 public:
  // Plans for the calling thread's count of threads. Fails on anything that does not fit. The description must outlive
  // it.
  Machine(const Description& description, const data::StoredArrays& arrays);

  Arrays& state() { return state_; }
  std::vector<Tensor>& batch_of(const Entry& entry) { return batches_.at(&entry); }
  // All that it has allocated for tensors.
  int64_t tensor_bytes() const;
  // With about as much as the plans take.
  int64_t bytes() const;

  // Runs one call of an entry's routine on the entry's batch, and allocates nothing. The next run overwrites the
  // results.
  const std::vector<Tensor>& run(const Entry& entry, const Call& call);
  const std::vector<Tensor>& results_of(const Call& call) const { return programs_[call.program].results; }

 private:
  struct Program {
    Task task;
    std::vector<void*> inputs, outputs;
    std::vector<Tensor> results;
    std::map<std::string, std::pair<size_t, Type>> reads;  // of the batch: each array's input
  };

  Program load_program(const Graph& graph, const Updates& updates, const data::StoredArrays& arrays);
  void add_entry(const Entry& entry);

  Arrays state_;
  Arrays constants_;
  std::vector<Program> programs_;
  std::map<const Entry*, std::vector<Tensor>> batches_;
  Tensor memory_;  // the arena, a program's results, and the batch
};

}  // namespace gradloom::loom
