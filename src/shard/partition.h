// From the step that one device would run to the part of it that one rank runs. Every decision is made on the whole
// step, which all ranks have, so they agree without a word.
#pragma once

#include "shard/assignment.h"
#include "shard/step.h"

namespace gradloom {

struct LocalStep {
  // It has one more input and one more output than the whole: the first token and the last. A node's placement is its
  // phase.
  Graph graph;
  // For a step in phases, of all the stages: the bytes that pass along each link, to or from the ranks that are in line
  // with this one, and the time of each phase.
  LinkBytes links;
  std::vector<std::array<double, kPhases>> times;
  // The source of the dearest node that every data rank runs on the whole batch, if there is one.
  std::string unshared;
};

LocalStep partition(const GlobalStep& step, const Position& position);

// Along the data axis, before any state is divided.
Assignment share_samples(const GlobalStep& step);

}  // namespace gradloom
