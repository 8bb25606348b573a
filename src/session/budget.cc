#include "session/budget.h"

#include "session/evaluator.h"
#include "session/memory.h"

namespace gradloom {
namespace {

// One way to run the step.
struct Trial {
  int64_t parts = 1;
  bool is_exact = true;  // its parts compute what the whole batch would
  bool recomputes = false;
  StateBytes state;
  int64_t arena_bytes = 0;
  std::string largest_buffer;
  double time = 0;

  int64_t total() const { return state.total() + arena_bytes; }
};

Trial try_parts(const Network& network, TrainOptions options, const LoadedBatch& loaded, const Dataset& validation,
                const Arrays& state, int64_t parts) {
  const int64_t budget = std::exchange(options.run.memory_budget, std::nullopt).value_or(INT64_MAX);
  options.run.dump_folder.clear();
  options.micro_batches = parts;
  Trial trial = {parts};
  // How much room the arena has is known only once every program has made its state.
  for (const bool is_limited : {false, true}) {
    Workspace workspace(options.run, Workspace::Purpose::kPlanning);
    workspace.state() = state;
    if (is_limited) workspace.compiler().limit_arena(budget - trial.state.total());
    workspace.on_plan = [&](const Graph& lowered, const Plan& plan) {
      if (plan.task.arena_bytes() > workspace.arena_bytes()) trial.largest_buffer = describe_largest(lowered, plan);
    };
    Stepper stepper(network, options, 1, workspace);
    trial.time = stepper.estimate(loaded).time;
    if (!validation.empty()) with_context("the validation data", [&] { Evaluator(network, validation, workspace); });
    trial.is_exact = stepper.caveats().empty();
    trial.recomputes = is_limited;
    trial.state = count_state(network, workspace);
    trial.arena_bytes = workspace.arena_bytes();
    if (trial.total() <= budget) break;
  }
  return trial;
}

}  // namespace

Fit fit_budget(const Network& network, const TrainOptions& options, const LoadedBatch& loaded,
               const Dataset& validation, const Arrays& state) {
  const int64_t budget = options.run.memory_budget.value_or(INT64_MAX);
  const auto rank = [&](const Trial& trial) { return std::pair(std::max(trial.total(), budget), trial.time); };
  Trial last = try_parts(network, options, loaded, validation, state, options.micro_batches);
  Trial best = last;
  // Once nothing is recomputed, more parts only take longer.
  while (last.is_exact && last.recomputes && last.parts < loaded.samples) {
    try {
      last = try_parts(network, options, loaded, validation, state, std::min(2 * last.parts, loaded.samples));
    } catch (const Error&) {  // the model runs on the whole batch, but not on such parts
      last.is_exact = false;
    }
    if (last.is_exact && rank(last) < rank(best)) best = last;
    if (best.total() <= budget && last.total() <= budget && last.time > best.time) break;
  }
  if (best.total() > budget) {
    fail("{}{}", describe_shortfall(budget, best.state, best.arena_bytes, best.largest_buffer),
         last.is_exact ? ""
                       : ". The batch is not cut into more micro-batches, since that would change what is computed");
  }
  return {best.parts, best.state};
}

}  // namespace gradloom
