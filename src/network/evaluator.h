#pragma once

#include "network/network.h"
#include "network/text_parts.h"

namespace gradloom {

// Measures a network's losses over a whole data set, with the weights that the state holds at the time.
//
// A batch is cut into parts as training cuts it, so its random numbers do not depend on those. A loss that a model
// computes is taken with all the data as one batch, of which these are parts too.
class Evaluator {
 public:
  // Compiles, so that a fault in the data shows before any training.
  Evaluator(const Network& network, const Dataset& data, Workspace& workspace);

  // Replaces the data, and keeps the compiled programs.
  void take(const Dataset& data);
  Metrics run();
  // Does the work of one batch that stands alone, for a recorder.
  void run_alone(const LoadedBatch& loaded);
  const std::vector<Forward::Terms>& losses() const { return losses_; }

 private:
  Forward build_forward(StepGraph& step) const;
  Values build_count(StepGraph& step) const;
  Values build_measure(StepGraph& step);

  void prepare();
  void compile();
  int64_t count_parts(int64_t samples) const;
  TextCutter cutter(const LoadedBatch& loaded) const;
  Batch part_of(const LoadedBatch& loaded, Interval samples) const;
  void visit_parts(const LoadedBatch& loaded, int64_t first_sample, const std::function<void(const Batch&)>& visit);
  // `draw` says which random numbers the data's first batch gets.
  void for_each_part(Interval batches, int64_t draw, const std::function<void(const Batch&)>& visit);

  const Network& network_;
  Workspace& workspace_;
  Feed feed_;
  data::BatchOrder order_;
  bool joins_batches_ = false;  // whether the losses see all the batches as parts of one
  bool reads_totals_ = false;
  std::vector<Forward::Terms> losses_;
  Program count_;
  Program measure_;
};

// Samples in order, once each.
data::BatchOrder in_order(const Feed& feed, int64_t batch_size);
// The batches that have been evaluated or predicted, which says what random numbers the next draws.
inline const StateKey kEvaluations = StateKey::of_run("evaluations");
// A counter in the state that this step advances. Returns its value before.
Value count_steps(StepGraph& step, const StateKey& key);

}  // namespace gradloom
