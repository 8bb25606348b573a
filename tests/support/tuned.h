// Runs a graph as training does: through the passes, the planner and the CPU kernels.
#pragma once

#include "plan/plan.h"
#include "support/checks.h"

namespace gradloom::test {

using PassNames = std::vector<std::string>;

// While it lives, graphs are compiled for a cache of this size, so that small ones are cut into bands too.
class SmallCache {
 public:
  explicit SmallCache(int64_t bytes);
  SmallCache(const SmallCache&) = delete;
  SmallCache& operator=(const SmallCache&) = delete;
  ~SmallCache();
};

// The names of the kernels that run_tuned_gradients would run.
std::vector<std::string> tuned_gradient_kernels(const Graph& graph, const Flags& wrt);

Tensors run_tuned(const Graph& graph, const Tensors& inputs, const PassNames& disabled = {});

// Runs gradient_graph(graph, wrt), with autodiff in its place among the passes.
Tensors run_tuned_gradients(const Graph& graph, const Flags& wrt, const Tensors& inputs_and_cotangents,
                            const PassNames& disabled = {});

// Runs a planned graph in poisoned memory. Fails if it writes past the end of a buffer, or to an input that is no
// state.
Tensors run_planned(const Graph& graph, const StateUpdates& updates, Task& task, const Tensors& inputs);

}  // namespace gradloom::test
