// What training would do, found by compiling it.
#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/lower/backend.h"
#include "base/os/system.h"
#include "compile/device_name.h"
#include "dataset/dataset_access.h"
#include "files/model_access.h"
#include "gradloom/gradloom.h"
#include "inspect/assumed_data.h"
#include "inspect/forecast.h"
#include "inspect/plan_listing.h"
#include "inspect/step_model.h"
#include "network/evaluator.h"
#include "ranks/arrangement.h"

namespace gradloom {
namespace {

// Runs one stage, and notes why it failed, if it did. The importer gives several reasons as an indented list.
template <class Stage>
bool attempt(TrainingPlan& plan, const Stage& stage) {
  try {
    stage();
    return true;
  } catch (const UsageError&) {
    throw;
  } catch (const Error& error) {
    constexpr std::string_view kItem = "\n  ";
    std::string_view rest = error.what();
    if (const size_t list = rest.find(kItem); list != std::string_view::npos) rest.remove_prefix(list + kItem.size());
    while (!rest.empty()) {
      const std::string reason(rest.substr(0, rest.find(kItem)));
      if (std::ranges::count(plan.blockers, reason) == 0) plan.blockers.push_back(reason);
      rest.remove_prefix(std::min(rest.size(), reason.size() + kItem.size()));
    }
    return false;
  }
}

void list_parameters(const onnx::Model& model, const std::vector<Weight>& weights, TrainingPlan& plan) {
  for (const Weight& weight : weights) {
    const Shape& shape = model.graph.initializers.at(weight.name).value.shape();
    const bool trains = weight.is_trainable && weight.kind != Weight::Kind::kInDoubt;
    plan.parameters.push_back({.name = weight.name,
                               .shape = shape,
                               .trainable = trains,
                               .reason = weight.reason,
                               .aliases = weight.former_names});
  }
}

void describe(const TrainingSetup& training, const TrainOptions& options, TrainingPlan& plan) {
  plan.batch_size = training.order.batch_size(0);
  plan.micro_batches = std::min(training.stepper.parts(), plan.batch_size);
  plan.uses_batch_statistics = plan.batch_norm.training > 0;
  plan.precision = options.run.precision;
  const DType half = plan.precision == Precision::kBf16 ? DType::kBF16 : DType::kF16;
  plan.arithmetic =
      DeviceName::parse(options.run.device).is_gpu || cpu::has_arithmetic(half) ? plan.precision : Precision::kFp32;
  plan.flops = training.flops;
  for (TrainingPlan::Parameter& parameter : plan.parameters) {
    if (!parameter.trainable || training.stepper.reaches(parameter.name)) continue;
    parameter.trainable = false;
    parameter.reason = "no gradient reaches it";
  }
}

}  // namespace

TrainingPlan plan(const Model& model, const Dataset& data, const Dataset& validation, const TrainOptions& options,
                  const std::string& emit) {
  Files files;
  if (!emit.empty()) files.writes("--emit", emit);
  files.reads(options.objective).reads(model).reads(data).reads(validation).uses(options.run).check();
  const onnx::Model& file = ModelAccess::of(model);
  TrainOptions completed = options;
  completed.objective = with_implied_loss(options.objective, data);
  std::vector<Loss>& losses = completed.objective.losses;
  if (losses.empty() && !options.objective.loss_model) {
    losses = {assumed_loss(file)};
    if (options.run.notify) options.run.notify(strf("assuming that the loss is the mean of '{}'", losses[0].output));
  }
  check_options(completed);
  const int ranks = count_ranks(mesh_of(options.parallel));
  require(ranks == 1 || emit.empty(), "--emit writes the step of one device; leave out --parallel");
  if (completed.run.threads == 0) completed.run.threads = std::max(1, os::available_cores() / ranks);

  TrainingPlan plan;
  Workspace workspace(completed.run, Workspace::Purpose::kPlanning);
  std::optional<Network> built;
  attempt(plan, [&] {
    built.emplace(file, completed.objective, completed.tuning, data, completed.run, workspace,
                  Circumstances{.lists_questions = emit.empty(), .validation = validation});
  });
  if (!built) {
    const onnx::Model restored = restore_quietly(file, options.tuning);
    const std::set<std::string> needed = onnx::needed_names(restored.graph, onnx::names_of(file.graph.outputs));
    onnx::Inquiry inquiry(restored);
    list_parameters(restored, choose_weights(restored, {}, needed, inquiry), plan);
    plan.questions = chain(DatasetAccess::content_of(data).questions, inquiry.questions());
    return plan;
  }
  const Network& network = *built;
  list_parameters(network.model(), network.weights(), plan);
  plan.questions = network.questions();
  plan.batch_norm = network.modes().batch_norms;
  plan.dropout = network.modes().dropouts;

  Dataset samples = data;
  std::optional<Feed> feed;
  const bool can_compile = attempt(plan, [&] {
    if (samples.empty()) samples = assume_data(network);
    feed = network.feed(samples, false);
    if (emit.empty()) feed->suit(workspace.backend().device());
  });
  std::optional<TrainingSetup> training;
  workspace.on_plan = PlanListing(plan);
  if (attempt(plan, [&] { trainable_names(network); }) && can_compile) {
    attempt(plan, [&] {
      describe(training.emplace(network, feed.value(), validation, completed, workspace), completed, plan);
      workspace.backend().finish();  // a GPU's kernels are compiled meanwhile
    });
  } else {
    attempt(plan, [&] { assume_output_types(network); });  // for the operators that would block it next
  }
  if (!validation.empty() && plan.blockers.empty()) {
    attempt(plan, [&] { with_context("the validation data", [&] { Evaluator(network, validation, workspace); }); });
  }
  plan.memory = count_memory(network, workspace, workspace.position(), options.run.memory_budget);
  if (ranks > 1 && plan.blockers.empty()) {
    attempt(plan,
            [&] { add_forecast(network, feed.value(), validation, completed, training.value(), workspace, plan); });
  }
  if (!emit.empty() && plan.blockers.empty()) {
    write_step(emit, samples, network, feed.value(), training.value(), workspace);
  }
  return plan;
}

}  // namespace gradloom
