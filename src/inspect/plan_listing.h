#pragma once

#include "gradloom/plan.h"
#include "plan/plan.h"

namespace gradloom {

// Is shown the programs of a training step, and lists the kernels and buffers of the one that differentiates the most
// samples.
class PlanListing {
 public:
  explicit PlanListing(TrainingPlan& listed) : kernels_(listed.kernels), buffers_(listed.buffers) {}

  void operator()(const Graph& lowered, const Plan& plan);

 private:
  std::vector<TrainingPlan::Kernel>& kernels_;
  std::vector<TrainingPlan::Buffer>& buffers_;
  std::pair<bool, int64_t> rank_ = {false, -1};
};

}  // namespace gradloom
