#pragma once

#include "gradloom/train.h"
#include "network/text_parts.h"
#include "step/backward.h"
#include "step/pipelined.h"

namespace gradloom {

struct StepResult {
  double loss;
  double learning_rate;
  std::optional<double> loss_scale;
  bool skipped = false;
};

// How a step keeps within a memory budget.
struct BudgetFit {
  int64_t parts = 1;
  int64_t in_flight = INT64_MAX;
  std::vector<StateBytes> states;  // of each stage's largest rank
};

// One update of the weights from one batch.
//
// A whole batch is one program. In parts it is three: one counts each part's valid targets, and adds up whatever else
// a model's own loss needs of the whole batch, so that the next can add each part's share of the batch's loss to the
// gradients, and the last applies those. A pipeline runs the second in phases.
class Stepper {
 public:
  // `steps` is the length of the run, which the schedule needs.
  Stepper(const Network& network, const TrainOptions& options, int64_t steps, Workspace& workspace);

  // Adds the count of steps, the loss scale and the averages to the state, unless they are there.
  static void add_state(const Network& network, const TrainOptions& options, Workspace& workspace);

  // Chooses the parts that keep such a batch, and the validation data, within the memory budget, if there is one. Only
  // the first call that succeeds counts.
  void fit(const LoadedBatch& loaded, const Dataset& validation = {});
  const std::optional<BudgetFit>& fitted() const { return fit_; }
  void adopt(const BudgetFit& fit);
  // Compiles for such a batch, unless that is done. Returns the flops of its step.
  double prepare(const LoadedBatch& loaded);
  // Whether a gradient reaches this weight, in what has been prepared.
  bool reaches(const std::string& weight) const { return reached_.contains(weight); }
  // The parts that a batch is computed in, once prepared. A memory budget may raise it above what was asked for.
  int64_t parts() const { return workspace_.parts; }
  struct Estimate {
    double flops = 0;  // of all the ranks
    Cost cost;         // of this one
    // In a pipeline: how much of that is in each phase, and the most bytes that one part sends along each link.
    std::array<Cost, kPhases> phases;
    LinkBytes links;
  };
  // Compiles as `prepare` does, but gives no notes on the micro-batches, since it may be only a trial.
  Estimate estimate(const LoadedBatch& loaded);
  // The ways in which the parts that are prepared may compute something other than the whole batch would.
  const std::set<std::string>& caveats() const { return caveats_; }
  // Allocates nothing once prepared, unless it is a pipeline's or the batch is text.
  StepResult step(const LoadedBatch& loaded) {
    start(loaded);
    return finish();
  }
  // The same in two halves. On a device the first only queues the step, so that one more may be started before the
  // second waits for the oldest. Once a step has failed, none changes a weight until `finish` has said so.
  void start(const LoadedBatch& loaded);
  StepResult finish();

  // A whole batch's step. Its results are f64 scalars: the loss and the learning rate, and with loss scaling the scale
  // that was used and whether the step was skipped.
  Values build_whole(StepGraph& step);

 private:
  // A running statistic, around the whole batch.
  struct Change {
    Value before;
    Value after;
  };
  using Statistics = std::map<StateKey, Change>;

  Values build_count(StepGraph& step);
  Values build_part(StepGraph& step);
  Values build_update(StepGraph& step);

  Forward build_forward(StepGraph& step, bool is_part);
  Differentiated add_backward(StepGraph& step, const Forward& forward, const Values& counts);
  // Gives the step's results.
  Values add_update(StepGraph& step, Value loss, NamedValues gradients, const Statistics& statistics) const;
  bool is_pipelined() const { return workspace_.position().mesh[kStageAxis] > 1; }
  bool is_part(const StepGraph& step) const;
  // Cuts a batch of text. Returns the batch to run as one program, or null if it is run in parts.
  const Batch* begin(const LoadedBatch& loaded);
  int64_t count_parts(const LoadedBatch& loaded) const {
    return loaded.texts ? std::ssize(text_parts_) : std::min(parts(), loaded.samples);
  }
  const Batch& select_part(const LoadedBatch& loaded, int64_t part);
  const Executable& start_in_parts(const LoadedBatch& loaded);
  void abandon_batch();

  // A step that has been started.
  struct Outcome {
    std::shared_ptr<void> results;
    std::unique_ptr<Device::Event> done;
  };

  const Network& network_;
  const TrainOptions& options_;
  int64_t steps_;
  Workspace& workspace_;
  std::optional<LossScale> loss_scale_;
  std::optional<BudgetFit> fit_;
  std::set<std::string> caveats_;
  std::map<StateKey, Type> statistics_;
  onnx::Names trainable_;
  std::map<std::string, Type> reached_;           // the weights that have a gradient
  std::set<std::pair<std::string, int>> summed_;  // those weights, with each stage that sums a term
  size_t loss_count_ = 0;
  Batch part_;
  std::vector<TextPart> text_parts_;
  std::array<Outcome, 2> outcomes_;
  size_t started_ = 0, finished_ = 0;
  Program whole_;
  Program count_;
  Program accumulate_;
  Program update_;
  Pipelined pipelined_;
};

// The number of micro-batches that makes such a batch's step fastest, with whatever it must then recompute. Fails, with
// the least budget and what fills it, if nothing fits. `validation` must fit too, and may be empty. Every rank of a
// parallel run tries the first and the largest rank of each stage, so all come to the same.
BudgetFit fit_budget(const Network& network, const TrainOptions& options, const LoadedBatch& loaded,
                     const Dataset& validation, const Workspace& workspace);

}  // namespace gradloom
