#pragma once

#include "session/network.h"

namespace gradloom {

// Measures a network's losses over a whole data set, with the weights that the state holds at the time.
class Evaluator {
 public:
  // Compiles, so that a fault in the data shows before any training.
  Evaluator(const Network& network, const Dataset& data, Workspace& workspace);

  // Other data, in place of that.
  void take(const Dataset& data);
  Metrics run();

 private:
  void prepare();

  const Network& network_;
  Workspace& workspace_;
  Feed feed_;
  data::BatchOrder order_;
  std::vector<Forward::Terms> losses_;
  Program program_;
};

// Samples in order, once each.
data::BatchOrder in_order(const Feed& feed, int64_t batch_size);
// A counter in the state that this step advances. Returns its value before.
Value count_steps(StepGraph& step, const std::string& name);

}  // namespace gradloom
