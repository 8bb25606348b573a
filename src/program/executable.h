#pragma once

#include "program/device_run.h"
#include "shard/step.h"

namespace gradloom {

// The cost of one rank's share of a step.
struct Cost {
  double flops = 0;
  double time = 0;     // see estimate_time
  double traffic = 0;  // the bytes that the kernels touch
  double kernels = 0;
  double sent_bytes = 0;
  double exchanges = 0;

  void operator+=(const Cost& more);
};

// One rank's part of a step, compiled for one shape of batch.
class Executable {
 public:
  // Builds a step, and returns its results.
  using Build = std::function<Values(StepGraph&)>;

  // What a stage of a pipeline needs to know of a micro-batch's step.
  struct Phases {
    LinkBytes links;                                 // the bytes that pass from stage to stage
    std::vector<std::array<double, kPhases>> times;  // on every stage, as all ranks estimate them
    std::array<Cost, kPhases> costs;                 // on this rank
  };

  Executable(Workspace& workspace, const Batch& batch, const Build& build, bool is_phased);

  bool suits(const Batch& batch) const;
  const Cost& cost() const { return cost_; }
  // Of all the ranks together.
  double flops() const { return flops_; }
  // The source of a node whose work the data ranks cannot share, if there is one.
  const std::string& unshared() const { return unshared_; }
  const Phases& phases() const { return phases_; }
  // Its graph and kernels are kept only for a pipeline or a recorder.
  const Compiled& compiled() const { return compiled_; }
  // The state that its inputs are, after the batch's, and how its outputs replace that.
  const std::vector<StateKey>& keys() const { return keys_; }
  const StateUpdates& updates() const { return updates_; }
  // The arrays whose contents it was compiled for.
  const std::map<size_t, Tensor>& specialized() const { return specialized_; }

  // These allocate nothing. The results are overwritten by the next run.
  const std::vector<Tensor>& run(const Batch& batch);
  // These two only queue their work on a device. `fetch` puts the results end to end in pinned memory.
  void start(const Batch& batch);
  void fetch(void* destination) const;
  void run(const Batch& batch, Phase phase, void* kept);
  // Leaves the last run's results to whoever holds them.
  void renew_results();

 private:
  Graph localize(StepGraph::Finished& step, bool is_phased);
  void count_costs();
  void bind(const Batch& batch);

  Workspace& workspace_;
  Types types_;
  int64_t whole_samples_;
  int64_t longest_packed_;
  std::map<size_t, Tensor> specialized_;
  Compiled compiled_;
  std::vector<StateKey> keys_;
  StateUpdates updates_;
  Cost cost_;
  double flops_ = 0;
  std::string unshared_;
  Phases phases_;
  std::vector<Interval> own_bytes_;  // of each array of the batch
  std::vector<void*> inputs_;
  std::vector<void*> outputs_;
  std::vector<Tensor> results_;
  std::optional<DeviceRun> on_device_;  // to which the inputs and outputs above are copied
};

}  // namespace gradloom
