// On which stage and in which phase each node of a step runs, and so what passes between stages.
#pragma once

#include "shard/step.h"

namespace gradloom {

class Route {
 public:
  // Constants, broadcasts and what scalars alone give are computed by each stage that reads them.
  static constexpr int kAnywhere = -1;

  // Fails if the step cannot run in phases.
  Route(const GlobalStep& step, int stages);

  // Of the node that makes it. An input's is the first that holds it.
  int stage(ValueId value) const { return stages_[value]; }
  Phase phase(ValueId value) const { return phases_[value]; }
  // The other stages that it must be sent to.
  const Stages& readers(ValueId value) const { return readers_[value]; }
  // In which both ends handle a value that passes between these two.
  Phase phase_of_link(int from, int to) const { return is_phased_ && to < from ? kBackwardPhase : kForwardPhase; }

 private:
  ValueId source_of(ValueId value) const;
  int choose_stage(const Node& node) const;
  void add_reader(ValueId value, int stage);
  void choose_phases();

  const GlobalStep& step_;
  const Graph& graph_;
  bool is_phased_;
  std::vector<const GlobalStep::Input*> inputs_;  // by value
  std::vector<int> stages_;
  std::vector<Phase> phases_;
  std::vector<Stages> readers_;
};

}  // namespace gradloom
