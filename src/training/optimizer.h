// Optimizers, clipping and the average of the weights, as graph. Each follows PyTorch.
#pragma once

#include "gradloom/learning.h"
#include "training/state.h"

namespace gradloom {

struct Trainable {
  std::string name;
  Value weight;
  Value gradient;
  bool is_matrix = false;       // of a layer: axis 0 against the others
  bool is_transposed = false;   // from how PyTorch holds that matrix
  ParameterGroup group;         // what it has in place of the optimizer's own settings
  bool keeps_settings = false;  // the optimizer's decay and epsilon, even where another rule updates it
};

// Fails with a UsageError on an unknown name, a setting that the optimizer lacks, or a value out of range.
void check_optimizer(const Optimizer& optimizer);

// Returns the next weights, and keeps what else it needs in `state`. `factor` is the schedule's, and `step` is an i64
// scalar that counts from 0.
Values add_update(const Optimizer& optimizer, std::vector<Trainable> parameters, Value factor, Value step,
                  StateAccess& state);

// The moving average that takes in the weight of this step. It starts at the first step's.
Value next_average(Value average, Value weight, double decay, Value step);

}  // namespace gradloom
