// Trading time for memory: a value that the backward pass reads is computed again there, instead of being kept.
// The graph is pure, so what is computed again has the same bits, random numbers included.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace gradloom {

// A node that has a kernel, with what the planner found out about it.
struct Work {
  int node;
  int64_t scratch_bytes = 0;
  int64_t in_place_bytes = 0;  // of its results, that can take an operand's memory
};

// Each takes a fused graph and its order of work, and gives a graph whose own order is the one to run.

// Recomputes as little as it can find that keeps the bytes in use within `limit`.
std::optional<Graph> recompute_within(const Graph& graph, const std::vector<Work>& order, int64_t limit);
// Recomputes each value at most once, for the fewest bytes that it can find: of order sqrt(n) for a chain of n layers.
Graph recompute_most(const Graph& graph, const std::vector<Work>& order);

}  // namespace gradloom
