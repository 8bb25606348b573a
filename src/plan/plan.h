// From a graph to a task: an order of work, and an address for every byte.
#pragma once

#include "plan/arena.h"
#include "plan/backend.h"

namespace gradloom {

// An output that is the next value of an input. The task is run with the same memory for both.
struct StateUpdate {
  int output;
  int input;
};
using StateUpdates = std::vector<StateUpdate>;

struct PlannedKernel : KernelSpec {
  int node = 0;           // its index in the graph
  std::string slow_path;  // these two are as in PreparedKernel
  int64_t launches = 1;
};

struct Plan {
  Task task;
  // The most bytes that are in use at once, in this order of work. No packing of the arena can do better.
  int64_t arena_lower_bound = 0;
  std::vector<PlannedKernel> kernels;  // in the order in which they run
  std::vector<Allocation> allocations;
  std::vector<int> writers;  // for each output, the launch that completes it
  Ints phase_ends;           // the launch after each phase's last
  int64_t kept_bytes = 0;    // that pass from one phase to another
  bool waits = false;        // as some kernel does

  int64_t launches() const;
};

// The graph must be legalized, and the back end must outlive the task. No other input is written to.
// With several phases, a node's placement is the last in which it may run, and state is replaced in the last of all.
Plan make_plan(const Graph& graph, const StateUpdates& updates, const Backend& backend, int phases = 1);

}  // namespace gradloom
