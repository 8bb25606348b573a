// Optimizers, schedules and clipping, as graph. Each follows PyTorch.
#pragma once

#include "gradloom/learning.h"
#include "training/state.h"

namespace gradloom {

struct Trainable {
  std::string name;
  Value weight;
  Value gradient;
};

// Fails with a UsageError on an unknown name or a value out of range.
void check_optimizer(const Optimizer& optimizer);

// As an f64 scalar. `step` is an i64 scalar that counts from 0.
Value learning_rate(const Optimizer& optimizer, Value step, int64_t steps);

// Returns the next weights, and keeps what else it needs in `state`.
Values add_update(const Optimizer& optimizer, std::vector<Trainable> parameters, Value rate, Value step,
                  StateAccess& state);

}  // namespace gradloom
