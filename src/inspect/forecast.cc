#include "inspect/forecast.h"

#include <chrono>

#include "backends/cpu/kernels/ceilings.h"
#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/lower/backend.h"
#include "base/os/system.h"
#include "inspect/plan_listing.h"
#include "network/evaluator.h"
#include "ops/flops.h"
#include "ops/matmul.h"
#include "ranks/arrangement.h"

namespace gradloom {
namespace {

// Between ranks on one host.
constexpr double kPassesToExchange = 6;
constexpr double kLatencySeconds = 2e-5;
constexpr double kLaunchSeconds = 2e-6;

// Of a product that stays in the caches. A virtual machine's cores can take a second to reach the speed that they
// keep through a run, so it goes by the fastest tenth.
double measure_product_flops() {
  using Seconds = std::chrono::duration<double>;
  constexpr Seconds kDuration(2);
  const Type rows = {DType::kF32, {int64_t{512} * cpu::thread_count(), 512}};
  Tensor x = zeros(rows);
  Tensor w = zeros({DType::kF32, {512, 512}});
  Tensor y = zeros(rows);
  Builder builder;
  const Values inputs = builder.inputs({rows, type_of(w)});
  const Graph graph = builder.finish({matmul(inputs[0], inputs[1])});
  Task task = make_plan(graph, {}, cpu::backend()).task;
  const std::shared_ptr<void> arena = allocate(task.arena_bytes());
  std::vector<Seconds> times;
  for (Seconds total(0); total < kDuration; total += times.back()) {
    const auto start = std::chrono::steady_clock::now();
    task.run(std::array<void*, 2>{x.data(), w.data()}, std::array<void*, 1>{y.data()}, arena.get());
    times.emplace_back(std::chrono::steady_clock::now() - start);
  }
  std::ranges::sort(times);
  return count_flops(graph) / times[times.size() / 10].count();
}

// How long work takes on one rank, at speeds that are measured on this machine.
class CostModel {
 public:
  // It keeps as many cores busy as those ranks would, since they share caches and memory. That takes three seconds.
  CostModel(int ranks, int threads, std::optional<double> link_speed) {
    const int busy = std::min(os::available_cores(), ranks * threads);
    const cpu::ThreadScope scope(busy);
    bytes_ = cpu::measure_peak_bytes() * threads / busy;
    flops_ = measure_product_flops() * threads / busy;
    link_ = link_speed.value_or(bytes_ / kPassesToExchange);
  }

  double to_send(double bytes) const { return bytes / link_; }
  // Exchanges are taken to overlap with nothing.
  double operator()(const Cost& cost) const {
    return cost.flops / flops_ + cost.traffic / bytes_ + cost.kernels * kLaunchSeconds + to_send(cost.sent_bytes) +
           cost.exchanges * kLatencySeconds;
  }

 private:
  double flops_;
  double bytes_;
  double link_;
};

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

void simulate_step(const std::vector<StageTrial>& trials, const CostModel& seconds, int64_t parts,
                   TrainingPlan::Forecast& forecast) {
  constexpr std::array kWork = {"forward", "backward", "weight gradients", "update", "transfer"};
  const Workspace& first = *trials[0].workspace;
  const Arrangement& arrangement = *first.arrangement();
  std::vector<Pipeline::Stage> stages;
  std::vector<Pipeline::Link> links;
  for (const auto& [workspace, listing, estimate] : trials) {
    const int index = workspace->position().stage();
    Pipeline::Stage& stage = stages.emplace_back(arrangement.stage(index, parts, first.in_flight));
    stage.times[Pipeline::kUpdate] = seconds(estimate.cost);
    for (int phase = 0; phase < kPhases; ++phase) {
      stage.times[phase] = seconds(estimate.phases[phase]) / static_cast<double>(parts);
      stage.times[Pipeline::kUpdate] -= seconds(estimate.phases[phase]);
    }
    for (const auto& [ends, bytes] : estimate.links) {
      if (ends.first == index) links.push_back({ends.first, ends.second, seconds.to_send(static_cast<double>(bytes))});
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
                  TrainingSetup& training, Workspace& workspace, TrainingPlan& plan) {
  const LoadedBatch loaded = training.first_batch(feed);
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
  if (!is_host(workspace.backend().device())) return;
  simulate_step(trials, CostModel(count_ranks(mesh), workspace.threads(), options.parallel.link_speed),
                plan.micro_batches, forecast);
}

}  // namespace gradloom
