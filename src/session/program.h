// Programs: one kind of step, compiled for each shape of batch that it meets.
#pragma once

#include <list>

#include "session/compiler.h"
#include "training/state.h"

namespace gradloom {

// Arrays that a program reads. They are not owned.
struct Batch {
  Types types;
  std::vector<void*> data;
  int64_t whole_samples = 0;  // if it is a part of a batch, the size of that
};

// The memory that lasts from step to step.
struct StateBytes {
  int64_t weights = 0;
  int64_t optimizer = 0;  // all the rest of the state

  int64_t total() const { return weights + optimizer; }
};

// Of one run.
struct Cost {
  double flops = 0;
  double time = 0;  // see estimate_time

  void operator+=(const Cost& more) {
    flops += more.flops;
    time += more.time;
  }
};

// What programs share: the state, one arena and the threads.
class Workspace {
 public:
  // For planning, the arena and new state have sizes but no memory, so programs can be compiled but not run.
  enum class Purpose : std::uint8_t { kRunning, kPlanning };

  explicit Workspace(const RunOptions& options, Purpose purpose = Purpose::kRunning);
  Workspace(const RunOptions& options, const Backend& backend, Purpose purpose = Purpose::kRunning);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() = default;

  Compiler& compiler() { return compiler_; }
  int threads() const { return threads_; }
  // Throws Cancelled if the caller asks for that.
  void poll() const;
  // A tensor must not be replaced once a program has read it.
  Arrays& state() { return state_; }
  Tensor make_state(const Type& type) const;

  // From now on a program must fit in what is left of the options' budget, if they have one.
  void limit_arena(const StateBytes& lasting);
  // Makes the arena large enough for this plan too.
  void reserve_arena(const Graph& lowered, const Plan& plan);
  // Keeps nothing between runs.
  void* arena() const { return arena_.get(); }
  int64_t arena_bytes() const { return arena_bytes_; }
  int64_t arena_lower_bound() const { return arena_lower_bound_; }

  // Is shown each plan that will be run.
  std::function<void(const Graph& lowered, const Plan& plan)> on_plan;
  // The micro-batches of a training step.
  int64_t parts = 1;

 private:
  Compiler compiler_;
  Purpose purpose_;
  Arrays state_;
  std::shared_ptr<void> arena_;
  int64_t arena_bytes_ = 0;
  int64_t arena_lower_bound_ = 0;
  std::optional<int64_t> budget_;
  std::optional<StateBytes> lasting_;
  std::function<bool()> is_cancelled_;
  int threads_;
};

// A step's graph while it is being built. It maps (batch..., state...) to (results..., next state...).
class StepGraph final : public StateAccess {
 public:
  StepGraph(Workspace& workspace, const Batch& batch);

  Builder& builder() { return builder_; }
  Compiler& compiler() { return workspace_.compiler(); }
  const Values& batch() const { return batch_values_; }
  int64_t whole_samples() const { return batch_.whole_samples; }
  // The contents of one of the batch's arrays. The program is then used only for batches that have the same.
  Tensor specialize(size_t array);

  Value read(const std::string& name, const Type& type) override;
  void write(const std::string& name, Value next) override { writes_[name] = next; }
  // Among the graph's inputs, of state that has been read.
  int position_of(const std::string& name) const;
  // Of the batch's arrays and of that state, in the same order.
  const std::vector<void*>& addresses() const { return inputs_; }
  const std::map<std::string, Value>& writes() const { return writes_; }

 private:
  friend class Program;

  Workspace& workspace_;
  const Batch& batch_;
  Builder builder_;
  Values batch_values_;
  std::map<size_t, Tensor> specialized_;
  std::vector<void*> inputs_;
  std::map<std::string, Value> reads_;
  std::map<std::string, Value> writes_;
};

class Program {
 public:
  // Builds a step, and returns its results.
  using Build = std::function<Values(StepGraph&)>;

  Program(Workspace& workspace, Build build) : workspace_(workspace), build_(std::move(build)) {}

  // Compiles for such a batch, unless that is done.
  Cost prepare(const Batch& batch) { return variant_for(batch).cost; }
  // For when what it is built from has changed.
  void forget() { variants_.clear(); }
  // Allocates nothing once prepared. The results are overwritten by the next run.
  const std::vector<Tensor>& run(const Batch& batch);
  // Leaves the last run's results to whoever holds them.
  void renew_results();

 private:
  struct Variant {
    Types types;
    int64_t whole_samples;
    std::map<size_t, Tensor> specialized;
    Plan plan;
    Cost cost;
    std::vector<void*> inputs;
    std::vector<void*> outputs;
    std::vector<Tensor> results;

    bool suits(const Batch& batch) const;
  };

  Variant& variant_for(const Batch& batch);
  Variant compile(const Batch& batch);

  Workspace& workspace_;
  Build build_;
  std::list<Variant> variants_;  // the last used first
};

}  // namespace gradloom
