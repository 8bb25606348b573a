#pragma once

#include <map>

#include "ir/graph.h"
#include "shard/layout.h"

namespace gradloom {

// The parts of a micro-batch's work on one stage, which run at different times in a pipeline. The last is the weights'
// gradients, on a stage that defers them.
enum Phase : std::uint8_t { kForwardPhase, kBackwardPhase, kDeferredPhase };
constexpr int kPhases = 3;

// From one stage to another.
using Link = std::pair<int, int>;
using LinkBytes = std::map<Link, int64_t>;

// A step as one device would run it, and where its inputs and outputs are to be.
struct GlobalStep {
  struct Input {
    Holding holding;
    bool is_batch = false;
    bool is_written = false;  // it is state, and an output replaces it
    int turn = 0;             // in which its split along the tensor axis is spread
  };
  struct Output {
    Holding holding;
    Layout computed;  // along the data axis, if the ranks are to share its computing although each holds it all
  };

  Graph graph;  // prepared for splitting
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  // For each stage. It is empty if the step is not run in phases.
  std::vector<Phase> last_phases;
};

}  // namespace gradloom
