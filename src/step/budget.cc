// Keeping a training step within a memory budget.
#include <limits>

#include "network/evaluator.h"
#include "program/shortfall.h"
#include "ranks/arrangement.h"
#include "step/stepper.h"

namespace gradloom {
namespace {

constexpr double kEndless = std::numeric_limits<double>::infinity();

// One way to run the step.
struct Trial {
  BudgetFit fit;
  bool is_exact = true;  // its parts compute what the whole batch would
  bool recomputes = false;
  StateBytes state;
  int64_t arena_bytes = 0;
  std::string largest_buffer;
  double time = 0;

  int64_t total() const { return state.total() + arena_bytes; }
};

struct Search {
  const Network& network;
  const TrainOptions& options;
  const LoadedBatch& loaded;
  const Dataset& validation;
  const Workspace& workspace;
  int64_t budget = options.run.memory_budget.value_or(INT64_MAX);

  // Recomputing only adds time, so it is not tried where the step takes longer than `time_to_beat` without it.
  Trial try_rank(const Position& position, int64_t parts, int64_t in_flight, double time_to_beat) const {
    TrainOptions own = options;
    own.run.memory_budget.reset();
    own.micro_batches = parts;
    own.parallel.in_flight = in_flight;
    Trial trial = {{parts, in_flight}};
    // How much room the arena has is known only once every program has made its state.
    for (const bool is_limited : {false, true}) {
      const std::unique_ptr<Workspace> room = workspace.trial(own.run, position);
      if (is_limited) room->compiler().limit_arena(budget - trial.state.total());
      int64_t most = 0;
      room->on_plan = [&](const Graph& /*lowered*/, const Plan& plan) {
        if (plan.task.arena_bytes() + plan.kept_bytes <= most) return;
        most = plan.task.arena_bytes() + plan.kept_bytes;
        trial.largest_buffer = describe_largest(plan);
      };
      Stepper stepper(network, own, 1, *room);
      trial.time = stepper.estimate(loaded).cost.time;
      if (!validation.empty()) with_context("the validation data", [&] { Evaluator(network, validation, *room); });
      trial.is_exact = stepper.caveats().empty();
      trial.recomputes = is_limited;
      trial.state = count_state(network, *room, largest_rank(position.mesh, position.stage()));
      trial.arena_bytes = room->arena_bytes();
      if (trial.total() <= budget || trial.time > time_to_beat) break;
    }
    return trial;
  }

  // The step takes the memory of the fullest rank, and the time of the slowest.
  Trial try_parts(int64_t parts, int64_t in_flight, double time_to_beat) const {
    const Mesh& mesh = workspace.position().mesh;
    std::vector<Trial> ranks;
    std::vector<StateBytes> states;
    for (int stage = 0; stage < mesh[kStageAxis]; ++stage) {
      for (const Position& position : telling_ranks(mesh, stage)) {
        ranks.push_back(try_rank(position, parts, in_flight, time_to_beat));
        if (std::ssize(states) == stage) states.push_back(ranks.back().state);
      }
    }
    Trial all = std::ranges::max(ranks, {}, &Trial::total);
    all.fit.states = states;
    for (const Trial& rank : ranks) {
      all.time = std::max(all.time, rank.time);
      all.recomputes = all.recomputes || rank.recomputes;
    }
    return all;
  }

  // `is_stuck` says that more parts would change what is computed.
  Trial best_parts(int64_t in_flight, bool& is_stuck) const {
    const auto rank = [&](const Trial& trial) { return std::pair(std::max(trial.total(), budget), trial.time); };
    Trial last = try_parts(options.micro_batches, in_flight, kEndless);
    Trial best = last;
    // Once nothing is recomputed, more parts only take longer.
    while (last.is_exact && last.recomputes && last.fit.parts < loaded.samples) {
      const auto before = std::pair(last.arena_bytes, last.time);
      try {
        last = try_parts(std::min(2 * last.fit.parts, loaded.samples), in_flight,
                         best.total() <= budget ? best.time : kEndless);
      } catch (const Error&) {  // the model runs on the whole batch, but not on such parts
        last.is_exact = false;
      }
      if (last.is_exact && rank(last) < rank(best)) best = last;
      if (std::pair(last.arena_bytes, last.time) == before) break;  // one sequence fills a part already
      if (best.total() <= budget && last.total() <= budget && last.time > best.time) break;
    }
    is_stuck = !last.is_exact;
    return best;
  }
};

}  // namespace

BudgetFit fit_budget(const Network& network, const TrainOptions& options, const LoadedBatch& loaded,
                     const Dataset& validation, const Workspace& workspace) {
  const Search search = {network, options, loaded, validation, workspace};
  bool is_stuck = false;
  Trial best = search.best_parts(workspace.in_flight, is_stuck);
  // A pipeline that holds fewer micro-batches stands idle for longer, so that is the last resort.
  while (best.total() > search.budget && options.parallel.pipeline > 1) {
    const int64_t held = workspace.arrangement()->stage(0, best.fit.parts, best.fit.in_flight).saved;
    if (held == 1) break;
    best = search.best_parts(held / 2, is_stuck);
  }
  if (best.total() > search.budget) {
    fail("{}{}", describe_shortfall(search.budget, best.state, best.arena_bytes, best.largest_buffer),
         is_stuck ? ". The batch is not cut into more micro-batches, since that would change what is computed" : "");
  }
  return best.fit;
}

}  // namespace gradloom
