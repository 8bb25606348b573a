#pragma once

#include "gradloom/train.h"
#include "network/network.h"

namespace gradloom {

// Makes room in the state for a copy of the weights that training can change.
void reserve_best(const Network& network, Workspace& workspace);

// The lowest validation loss of a run, and the weights that had it if the state has room for them. All that it knows
// is in the state, and so in checkpoints.
class BestSoFar {
 public:
  BestSoFar(const Network& network, Workspace& workspace);

  // A validation that a longer run would not have made is not regular. It counts only if the run ends there.
  void add(int64_t step, double loss, bool is_regular);
  // The regular validations since the lowest.
  int64_t waited() const { return waited_; }
  // Ends the run at this step. If the best weights were kept, they take the place of the last.
  std::optional<TrainResult::Best> finish(int64_t step);

 private:
  // A step of 0 means that there is no record yet.
  struct Record {
    int64_t& step;
    double& loss;
  };
  bool is_lowest(double loss) const;
  void copy(const StateKey& from, const StateKey& to);

  Workspace& workspace_;
  std::vector<Weight> kept_;
  Record lowest_;
  Record closing_;
  int64_t& waited_;
};

}  // namespace gradloom
