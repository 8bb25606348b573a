#pragma once

#include "network/network.h"

namespace gradloom {

// Where a step is in its run. The values are i64 scalars that count from 0.
struct Moment {
  Value step;  // for the schedule
  int64_t steps;
  Value updates;  // for the optimizer: a step that overflowed is not counted
};

// Applies the gradients, which are by weight's name. All that changes is written to `state`. Returns the learning rate.
Value update_weights(const Network& network, const Optimizer& optimizer, const std::map<std::string, Value>& gradients,
                     const Moment& moment, StateAccess& state);

}  // namespace gradloom
