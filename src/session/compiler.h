// The order of the passes.
#pragma once

#include "gradloom/options.h"
#include "passes/passes.h"
#include "plan/plan.h"

namespace gradloom {

struct Compiled {
  Graph graph;
  Plan plan;
};

class Compiler {
 public:
  // Fails on a pass that cannot be disabled, or a dump folder that cannot be made.
  Compiler(const Backend& backend, const RunOptions& options);

  // Tidies an imported graph, and puts it in the form that autodiff should see.
  Graph prepare_forward(Graph graph);
  // Runs the caller's own passes.
  Graph customize(Graph forward);
  // A step in the chosen precision, tidied, but not fused.
  Graph portable(Graph graph);
  // Ready for the planner.
  Graph lower(Graph graph);
  // Recomputes what it must to keep the arena within its limit, or failing that to make it as small as it can.
  Compiled plan(Graph lowered, const StateUpdates& updates);
  void limit_arena(int64_t bytes) { arena_limit_ = bytes; }

 private:
  void apply(const Pass& pass, Graph& graph);
  void apply(std::initializer_list<std::string_view> names, Graph& graph);
  // Settles which operators run, and so where values are rounded.
  void choose_kernels(Graph& graph);
  bool is_disabled(std::string_view pass) const;
  void inspect(std::string_view stage, const Graph& graph);

  const Backend& backend_;
  Precision precision_;
  int64_t arena_limit_ = INT64_MAX;
  std::vector<std::string> disabled_;
  std::vector<CustomPass> custom_passes_;
  std::string dump_folder_;
  int dumps_ = 0;
};

}  // namespace gradloom
