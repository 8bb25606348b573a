// The order of the passes.
#pragma once

#include "gradloom/options.h"
#include "passes/passes.h"
#include "plan/plan.h"

namespace gradloom {

// For a step that a pipeline runs in phases, on several micro-batches at once.
struct Overlap {
  int phases = 1;
  int64_t slots = 0;        // each holds what one micro-batch keeps between phases
  int64_t other_bytes = 0;  // of the links to other stages

  int64_t bytes(const Plan& plan) const { return plan.task.arena_bytes() + slots * plan.kept_bytes + other_bytes; }
};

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
  // Leaves out of a forward pass and its loss the work that no output depends on.
  Graph trim(Graph forward);
  // A step in the chosen precision, tidied, but not fused.
  Graph portable(Graph graph);
  // A step with nothing left in it that need not run. Composites are still whole.
  Graph tidy(Graph graph);
  // A step whose operators are settled, and so is where values are rounded.
  Graph unfused(Graph graph);
  // Ready for the planner.
  Graph lower(Graph graph);
  // Recomputes what it must to keep the arena within its limit, or failing that to make it as small as it can.
  Compiled plan(Graph lowered, const StateUpdates& updates, const Overlap& overlap = {});
  // Fuses and plans what `unfused` gave, in another way too if the limit asks for that.
  Compiled compile(Graph step, const StateUpdates& updates, const Overlap& overlap = {});
  void limit_arena(int64_t bytes) { arena_limit_ = bytes; }
  // From now on, a dump that cannot be written is told to `report` and ends the dumping, but not the compiling.
  void outlast_dumps(std::function<void(const std::string&)> report) { report_dump_ = std::move(report); }

 private:
  void apply(const Pass& pass, Graph& graph);
  void apply(std::initializer_list<std::string_view> names, Graph& graph);
  Graph fused(Graph graph, bool saves_less);
  Compiled fit(Graph lowered, const StateUpdates& updates, const Overlap& overlap);
  // Settles which operators run, and so where values are rounded.
  void choose_kernels(Graph& graph);
  bool skips_rows(const Graph& graph) const;
  bool is_disabled(std::string_view pass) const;
  void inspect(std::string_view stage, const Graph& graph);

  const Backend& backend_;
  Precision precision_;
  int64_t arena_limit_ = INT64_MAX;
  std::vector<std::string> disabled_;
  std::vector<CustomPass> custom_passes_;
  std::string dump_folder_;
  int dumps_ = 0;
  std::function<void(const std::string&)> report_dump_;
};

}  // namespace gradloom
