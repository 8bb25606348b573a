// The sums over a whole batch that a model's own loss needs in each part of it. They are kept in the state: a first
// pass over the parts adds them up, and the second reads them.
#pragma once

#include "network/network.h"
#include "passes/sample_sums.h"

namespace gradloom {

// A loss whose value on a batch cannot be had from the batch's parts.
class IndivisibleLoss : public UsageError {
 public:
  IndivisibleLoss(const std::string& loss, const std::string& reason);
};

// Adds a term to a sum in the state.
void add_to(StepGraph& step, const StateKey& key, Value term);

// Settles the marked sums of the forward graph, and has it read the totals that it then needs.
void read_totals(const BatchPart& part, StepGraph& step, Forward& forward);
// `outputs` are those of the forward graph.
void add_to_totals(StepGraph& step, const Forward& forward, const Values& outputs);
// Allocates nothing.
void clear_totals(Workspace& workspace);

}  // namespace gradloom
