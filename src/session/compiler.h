// The order of the passes.
#pragma once

#include "gradloom/options.h"
#include "passes/passes.h"
#include "plan/plan.h"

namespace gradloom {

class Compiler {
 public:
  // Fails on a pass that cannot be disabled, or a dump folder that cannot be made.
  Compiler(const Backend& backend, const RunOptions& options);

  // Tidies an imported graph, and puts it in the form that autodiff should see.
  Graph prepare_forward(Graph graph);
  // A step in the chosen precision, tidied, but with nothing in it that belongs to one back end.
  Graph portable(Graph graph);
  // Ready for the planner.
  Graph lower(Graph graph);
  Plan plan(const Graph& lowered, const StateUpdates& updates) const { return make_plan(lowered, updates, backend_); }

 private:
  void apply(const Pass& pass, Graph& graph);
  void apply(std::initializer_list<std::string_view> names, Graph& graph);
  void inspect(std::string_view stage, const Graph& graph);

  const Backend& backend_;
  std::vector<std::string> disabled_;
  std::string dump_folder_;
  int dumps_ = 0;
};

}  // namespace gradloom
