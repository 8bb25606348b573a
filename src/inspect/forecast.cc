#include "inspect/forecast.h"

#include "inspect/clock.h"
#include "inspect/plan_listing.h"
#include "network/evaluator.h"
#include "network/memory.h"
#include "ranks/arrangement.h"

namespace gradloom {
namespace {

struct StageTrial {
  std::shared_ptr<Workspace> workspace;
  TrainingPlan listing;
  Stepper::Estimate estimate;
};

void try_rank(const Position& position, const Network& network, const LoadedBatch& loaded, const Dataset& validation,
              const TrainOptions& options, const Stepper& fitted, const Workspace& workspace, StageTrial& trial) {
  trial.workspace = workspace.trial(options.run, position);
  trial.workspace->on_plan = PlanListing(trial.listing);
  Stepper stepper(network, options, 1, *trial.workspace);
  if (fitted.fitted()) stepper.adopt(*fitted.fitted());
  trial.estimate = stepper.estimate(loaded);
  if (!validation.empty()) Evaluator(network, validation, *trial.workspace);
  trial.workspace->on_plan = nullptr;
}

void simulate_step(const std::vector<StageTrial>& trials, const Clock& clock, int64_t parts,
                   TrainingPlan::Forecast& forecast) {
  constexpr std::array kWork = {"forward", "backward", "weight gradients", "update", "transfer"};
  const Workspace& first = *trials[0].workspace;
  const Arrangement& arrangement = *first.arrangement();
  std::vector<Pipeline::Stage> stages;
  std::vector<Pipeline::Link> links;
  for (const auto& [workspace, listing, estimate] : trials) {
    const int index = workspace->position().stage();
    Pipeline::Stage& stage = stages.emplace_back(arrangement.stage(index, parts, first.in_flight));
    stage.times[Pipeline::kUpdate] = clock(estimate.cost);
    for (int phase = 0; phase < kPhases; ++phase) {
      stage.times[phase] = clock(estimate.phases[phase]) / static_cast<double>(parts);
      stage.times[Pipeline::kUpdate] -= clock(estimate.phases[phase]);
    }
    for (const auto& [ends, bytes] : estimate.links) {
      if (ends.first == index) links.push_back({ends.first, ends.second, clock.to_send(static_cast<double>(bytes))});
    }
    if (trials.size() == 1) break;
    forecast.stages.push_back({arrangement.first_layers[index], stage.saved, 1, arrangement.stage(index, parts).saved});
  }
  double busy = 0;
  const Pipeline pipeline(stages, links, parts);
  for (const auto& [stage, work, part, start, end] : pipeline.timeline()) {
    if (end > start) forecast.timeline.push_back({stage, trials.size() > 1 ? kWork[work] : "step", part, start, end});
    forecast.seconds = std::max(forecast.seconds, end);
    busy += work == Pipeline::kTransfer ? 0 : end - start;
  }
  forecast.bubble = std::max(0.0, 1 - busy / forecast.seconds / static_cast<double>(stages.size()));
}

}  // namespace

void add_forecast(const Network& network, const Feed& feed, const Dataset& validation, const TrainOptions& options,
                  Training& training, Workspace& workspace, TrainingPlan& plan) {
  LoadedBatch loaded = feed.make_room(training.order.batch_size(0));
  feed.load(training.order.samples(0), loaded);
  const Mesh& mesh = workspace.position().mesh;
  std::vector<StageTrial> trials(mesh[kStageAxis]);
  for (int stage = 0; stage < mesh[kStageAxis]; ++stage) {
    for (const Position& position : telling_ranks(mesh, stage)) {
      StageTrial trial;
      if (position.index == workspace.position().index) {  // the plan has compiled this one
        trial = {{std::shared_ptr<void>(), &workspace}, plan, training.stepper.estimate(loaded)};
      } else {
        try_rank(position, network, loaded, validation, options, training.stepper, workspace, trial);
      }
      StageTrial& kept = trials[stage];
      if (kept.workspace) trial.estimate = kept.estimate;
      if (!kept.workspace || trial.workspace->arena_bytes() > kept.workspace->arena_bytes()) kept = std::move(trial);
    }
  }

  TrainingPlan::Forecast& forecast = plan.forecast.emplace(TrainingPlan::Forecast());
  plan.memory.total = 0;
  for (int rank = 0; rank < count_ranks(mesh); ++rank) {
    const Position position = Position::of(mesh, rank);
    const StageTrial& trial = trials[position.stage()];
    const TrainingPlan::Memory memory = count_memory(network, *trial.workspace, position, options.run.memory_budget);
    forecast.ranks.push_back({position.index[kDataAxis], position.index[kTensorAxis], position.stage(), memory,
                              static_cast<int64_t>(trial.estimate.cost.sent_bytes)});
    if (memory.total <= plan.memory.total) continue;
    plan.memory = memory;
    plan.kernels = trial.listing.kernels;
    plan.buffers = trial.listing.buffers;
  }
  for (TrainingPlan::Parameter& parameter : plan.parameters) {
    const Arrangement::Parameter* own = workspace.arrangement()->parameter(parameter.name);
    if (own != nullptr && own->tensor.is_split()) parameter.split_axis = own->tensor.axis;
    if (own != nullptr) parameter.stages = own->stages;
  }
  // A GPU's ceilings are not measured.
  if (!workspace.backend().device().is_host()) return;
  simulate_step(trials, Clock(count_ranks(mesh), workspace.threads(), options.parallel.link_speed), plan.micro_batches,
                forecast);
}

}  // namespace gradloom
