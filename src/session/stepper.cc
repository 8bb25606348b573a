#include "session/stepper.h"

#include <cmath>

#include "ir/rewrite.h"
#include "ops/ops.h"
#include "session/budget.h"
#include "session/evaluator.h"
#include "session/layer_forms.h"
#include "session/update.h"
#include "training/loss_scale.h"

namespace gradloom {
namespace {

Type index_type() { return {DType::kI64, {}}; }
Type sum_type() { return {DType::kF64, {}}; }

std::string count_key(size_t loss) { return strf("batch/count/{}", loss); }
std::string gradient_key(const std::string& weight) { return "batch/gradient/" + weight; }
std::string before_key(const std::string& statistic) { return "batch/before/" + statistic; }
constexpr const char* kLossKey = "batch/loss";
constexpr const char* kFirstSampleKey = "batch/first_sample";

void add_to(StepGraph& step, const std::string& key, Value term) {
  step.write(key, step.read(key, term.type()) + term);
}

// Reads a sum over the batch's parts, and clears it for the next batch.
Value take(StepGraph& step, const std::string& key, const Type& type) {
  step.write(key, full(step.builder(), type, 0));
  return step.read(key, type);
}

}  // namespace

Stepper::Stepper(const Network& network, const TrainOptions& options, int64_t steps, Workspace& workspace)
    : network_(network),
      options_(options),
      steps_(steps),
      workspace_(workspace),
      loss_scale_(loss_scale_of(options.run)),
      trainable_(trainable_names(network)),
      whole_(workspace, std::bind_front(&Stepper::build_whole, this)),
      count_(workspace, std::bind_front(&Stepper::build_count, this)),
      accumulate_(workspace, std::bind_front(&Stepper::build_part, this)),
      update_(workspace, std::bind_front(&Stepper::build_update, this)) {
  workspace.state()[kFirstSampleKey] = zeros(index_type());
  first_sample_ = workspace.state()[kFirstSampleKey].data<int64_t>();
  workspace.parts = options.micro_batches;
  start(network, options, workspace);
}

void Stepper::start(const Network& network, const TrainOptions& options, Workspace& workspace) {
  workspace.state().emplace("step", zeros(index_type()));
  if (const std::optional<LossScale> scale = loss_scale_of(options.run)) {
    workspace.state().emplace(kLossScaleKey, filled({DType::kF32, {}}, scale->initial));
  }
  if (options.optimizer.average_decay) network.keep_averages();
}

Forward Stepper::build_forward(StepGraph& step, bool is_part) {
  const Value first_sample = is_part ? step.read(kFirstSampleKey, index_type()) : Value();
  Forward forward =
      network_.build(step, Forms::training(options_.tuning), step.read("step", index_type()), first_sample);
  if (is_part && uses_batch_statistics(network_.model(), options_.tuning)) {
    caveats_.insert("BatchNormalization takes its statistics from each micro-batch, not from the whole batch");
  }
  caveats_.insert(forward.caveats.begin(), forward.caveats.end());
  return forward;
}

Differentiated Stepper::add_backward(StepGraph& step, const Forward& forward, const Values& counts) {
  const Value scale = loss_scale_ ? read_loss_scale(step) : Value();
  Differentiated result = differentiate(step.builder(), forward, trainable_, counts, scale);
  check(!result.gradients.empty(),
        "no gradient reaches any parameter: each path to the loss is cut, by an integer, a "
        "rounding or a stopped gradient; read an earlier tensor with --output");
  // A graph that is specialised on its data speaks only for that data.
  if (reached_.empty() && forward.specialized.empty()) report_unreached(network_, trainable_, result);
  for (const auto& [name, gradient] : result.gradients) {
    if (reached_.emplace(name, gradient.type()).second) update_.forget();
  }
  return result;
}

Values Stepper::add_update(StepGraph& step, Value loss, NamedValues gradients, const Statistics& statistics) const {
  const Builder::Scope scope(step.builder(), {.role = Role::kOptimize});
  Moment moment = {.step = count_steps(step, "step"), .steps = steps_};
  moment.updates = moment.step;
  if (!loss_scale_) {
    for (const auto& [key, value] : statistics) step.write(key, value.after);
    return {loss, update_weights(network_, options_.optimizer, gradients, moment, step)};
  }
  ScaledUpdate update(*loss_scale_, loss, gradients, step);
  for (const auto& [key, value] : statistics) step.write(key, select(update.is_finite(), value.after, value.before));
  moment.updates = step.read("updates", index_type());
  update.write("updates", moment.updates + 1);
  const Value rate = update_weights(network_, options_.optimizer, gradients, moment, update);
  return {loss, rate, convert(read_loss_scale(step), DType::kF64), convert(~update.is_finite(), DType::kF64)};
}

Values Stepper::build_whole(StepGraph& step) {
  const Forward forward = build_forward(step, false);
  const Differentiated result = add_backward(step, forward, {});
  Statistics statistics;
  for (const auto& [key, output] : forward.statistics) {
    statistics[key] = {step.read(key, result.outputs[output].type()), result.outputs[output]};
  }
  return add_update(step, result.loss, result.gradients, statistics);
}

Values Stepper::build_count(StepGraph& step) {
  const Forward forward = build_forward(step, true);
  const Values outputs = replay(step.builder(), forward.graph, forward.arguments);
  const Builder::Scope scope(step.builder(), {.role = Role::kLoss});
  loss_count_ = forward.losses.size();
  for (size_t i = 0; i < loss_count_; ++i) add_to(step, count_key(i), outputs[forward.losses[i].count]);
  for (const auto& [key, output] : forward.statistics) {
    const Type& type = statistics_[key] = outputs[output].type();
    if (loss_scale_) step.write(before_key(key), step.read(key, type));
  }
  return {};
}

Values Stepper::build_part(StepGraph& step) {
  Values counts;
  for (size_t i = 0; i < loss_count_; ++i) counts.push_back(step.read(count_key(i), sum_type()));
  const Forward forward = build_forward(step, true);
  const Differentiated result = add_backward(step, forward, counts);
  for (const auto& [key, output] : forward.statistics) step.write(key, result.outputs[output]);
  const Builder::Scope scope(step.builder(), {.role = Role::kOptimize});
  add_to(step, kLossKey, result.loss);
  for (const auto& [name, gradient] : result.gradients) add_to(step, gradient_key(name), gradient);
  return {};
}

Values Stepper::build_update(StepGraph& step) {
  const Builder::Scope scope(step.builder(), {.role = Role::kOptimize});
  for (size_t i = 0; i < loss_count_; ++i) take(step, count_key(i), sum_type());
  NamedValues gradients;
  for (const auto& [name, type] : reached_) gradients[name] = take(step, gradient_key(name), type);
  Statistics statistics;
  if (loss_scale_) {
    for (const auto& [key, type] : statistics_)
      statistics[key] = {take(step, before_key(key), type), step.read(key, type)};
  }
  return add_update(step, take(step, kLossKey, sum_type()), gradients, statistics);
}

// The parts' sizes differ by one at most, and none is empty.
template <class Visit>
void Stepper::for_each_part(const LoadedBatch& loaded, const Visit& visit) {
  const int64_t parts = std::min(workspace_.parts, loaded.samples);
  for (int64_t part = 0; part < parts; ++part) {
    *first_sample_ = loaded.samples * part / parts;
    Feed::select(loaded, *first_sample_, loaded.samples * (part + 1) / parts, part_);
    visit(part_);
  }
}

Cost Stepper::estimate(const LoadedBatch& loaded) {
  if (parts() == 1) return whole_.prepare(loaded.batch);
  part_ = loaded.batch;
  Cost cost;
  for_each_part(loaded, [&](const Batch& part) {
    cost += count_.prepare(part);
    cost += accumulate_.prepare(part);
  });
  cost += update_.prepare({});
  return cost;
}

void Stepper::fit(const LoadedBatch& loaded, const Dataset& validation) {
  if (!options_.run.memory_budget || is_fitted_) return;
  const auto [parts, state] = fit_budget(network_, options_, loaded, validation, workspace_.state());
  is_fitted_ = true;
  workspace_.parts = parts;
  workspace_.limit_arena(state);
  if (parts > options_.micro_batches) {
    network_.notify(strf("to fit the memory budget, each batch is computed in {} micro-batches", parts));
  }
}

double Stepper::prepare(const LoadedBatch& loaded) {
  const Cost cost = estimate(loaded);
  for (const std::string& caveat : caveats_) network_.notify(caveat);
  return cost.flops;
}

void Stepper::accumulate(const LoadedBatch& loaded) {
  try {
    for_each_part(loaded, [&](const Batch& part) { count_.run(part); });
    for_each_part(loaded, [&](const Batch& part) { accumulate_.run(part); });
  } catch (...) {
    // The next batch must not add to this one's sums.
    for (auto& [key, sum] : workspace_.state()) {
      if (key.starts_with("batch/")) std::fill_n(sum.data(), sum.bytes(), std::byte());
    }
    throw;
  }
}

StepResult Stepper::step(const LoadedBatch& loaded) {
  if (parts() > 1) accumulate(loaded);
  const std::vector<Tensor>& results = parts() > 1 ? update_.run({}) : whole_.run(loaded.batch);
  const auto result = [&](size_t index) { return *results[index].data<double>(); };
  if (!loss_scale_) return {result(0), result(1)};
  const bool is_skipped = result(3) != 0;
  if (is_skipped && *workspace_.state().at(kOverflowsKey).data<int64_t>() >= kMostOverflows) {
    fail("{} steps in a row have overflowed, the last with a loss of {} at a loss scale of {}; {}", kMostOverflows,
         result(0), result(2),
         !loss_scale_->is_automatic && std::isfinite(result(0))
             ? "lower --loss-scale, or make it auto"
             : "look for infinity in the data, lower --lr, or use --precision bf16, which has fp32's range");
  }
  return {result(0), result(1), result(2), is_skipped};
}

}  // namespace gradloom
