// Learning-rate schedules, as graph.
#pragma once

#include "gradloom/learning.h"
#include "ir/builder.h"

namespace gradloom {

// Fails with a UsageError on an unknown name or a value out of range.
void check_schedule(const Optimizer& optimizer);

// What every rate is multiplied by, as an f64 scalar. `step` is an i64 scalar that counts from 0.
Value rate_factor(const Optimizer& optimizer, Value step, int64_t steps);

// Those of --schedule step, which by default falls to a tenth after each third of the steps that follow the warm-up.
inline double gamma_of(const Optimizer& optimizer) { return optimizer.gamma.value_or(0.1); }
int64_t step_size_of(const Optimizer& optimizer, int64_t steps);
// Whether the rate at a step depends on how many steps there are.
bool depends_on_length(const Optimizer& optimizer);

}  // namespace gradloom
