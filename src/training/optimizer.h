// Optimizers, schedules and clipping, as graph. Each follows PyTorch.
#pragma once

#include "gradloom/options.h"
#include "ir/builder.h"

namespace gradloom {

// The tensors that last from one step to the next, by name, as a step's graph sees them.
class StateAccess {
 public:
  virtual ~StateAccess() = default;
  // Its value before the step. One that does not exist yet starts as zeros.
  virtual Value read(const std::string& name, const Type& type) = 0;
  virtual void write(const std::string& name, Value next) = 0;
};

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
