#include "step/stepper.h"

#include <cmath>

#include "ir/rewrite.h"
#include "network/batch_totals.h"
#include "network/evaluator.h"
#include "ops/ops.h"
#include "training/loss_scale.h"
#include "training/optimizer.h"
#include "training/schedule.h"

namespace gradloom {
namespace {

constexpr int64_t kMostResults = 4;

Type index_type() { return {DType::kI64, {}}; }
Type sum_type() { return {DType::kF64, {}}; }

StateKey count_key(size_t loss) { return StateKey::of_part(strf("count/{}", loss)); }
StateKey before_key(const StateKey& statistic) { return {StateKey::Kind::kBefore, statistic.parameter}; }
StateKey gradient_sum_key(const std::string& weight, int stage) {
  return {StateKey::Kind::kGradientSum, weight, "", stage};
}
const StateKey kFirstSampleKey = StateKey::of_part("first_sample");
const StateKey kLossSumKey = {StateKey::Kind::kLossSum};
// The steps that were not skipped.
const StateKey kUpdates = StateKey::of_run("updates");

// Reads a sum over the batch's parts, and clears it for the next batch.
Value take(StepGraph& step, const StateKey& key, const Type& type) {
  step.write(key, full(step.builder(), type, 0));
  return step.read(key, type);
}

// Where a step is in its run. The values are i64 scalars that count from 0.
struct StepCounts {
  Value step;  // for the schedule
  int64_t steps;
  Value updates;  // for the optimizer: a step that overflowed is not counted
};

void check_groups(const std::vector<ParameterGroup>& groups, const std::vector<Weight>& weights) {
  onnx::Names patterns;
  for (const ParameterGroup& group : groups) patterns.push_back(group.pattern);
  check_patterns("--group", patterns, {weights.begin(), weights.end()});
}

ParameterGroup group_of(const Weight& weight, const std::vector<ParameterGroup>& groups) {
  ParameterGroup own;
  for (const ParameterGroup& group : groups) {
    if (!matches(group.pattern, weight)) continue;
    if (group.learning_rate) own.learning_rate = group.learning_rate;
    if (group.weight_decay) own.weight_decay = group.weight_decay;
  }
  return own;
}

// Applies the gradients, which are by weight's name. All that changes is written to `state`. Returns the learning rate.
Value update_weights(const Network& network, const Optimizer& optimizer, const NamedValues& gradients,
                     const StepCounts& counts, StateAccess& state) {
  check_groups(optimizer.groups, network.weights());
  if (optimizer.average_decay) network.keep_averages();
  std::vector<const Weight*> weights;
  std::vector<Trainable> parameters;
  for (const Weight& weight : network.weights()) {
    if (!gradients.contains(weight.name)) continue;  // as in PyTorch, it is not decayed either
    const Value gradient = gradients.at(weight.name);
    weights.push_back(&weight);
    parameters.push_back({weight.name, state.read(weight.key(), gradient.type()), gradient, weight.is_matrix,
                          weight.is_transposed, group_of(weight, optimizer.groups), network.follows_precedent()});
  }
  Builder& builder = counts.step.builder();
  const Value factor = rate_factor(optimizer, counts.step, counts.steps);
  const Values next = add_update(optimizer, parameters, factor, counts.updates, state);
  for (size_t i = 0; i < weights.size(); ++i) {
    state.write(weights[i]->key(), next[i]);
    if (!optimizer.average_decay) continue;
    const Builder::Scope scope(builder, {.role = Role::kOptimize, .source = weights[i]->name});
    const StateKey key = weights[i]->average_key();
    state.write(key, next_average(state.read(key, next[i].type()), next[i], *optimizer.average_decay, counts.updates));
  }
  const Builder::Scope scope(builder, {.role = Role::kSchedule});
  return optimizer.learning_rate * factor;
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
      update_(workspace, std::bind_front(&Stepper::build_update, this)),
      pipelined_(workspace, accumulate_) {
  Device& device = workspace.backend().device();
  for (Outcome& outcome : outcomes_)
    outcome = {device.allocate(kMostResults * sizeof(double), Device::Memory::kPinned), device.make_event()};
  workspace.state()[kFirstSampleKey] = zeros(index_type());
  workspace.parts = options.micro_batches;
  workspace.in_flight = options.parallel.in_flight.value_or(INT64_MAX);
  add_state(network, options, workspace);
}

void Stepper::add_state(const Network& network, const TrainOptions& options, Workspace& workspace) {
  workspace.state().emplace(kStep, zeros(index_type()));
  if (const std::optional<LossScale> scale = loss_scale_of(options.run)) {
    workspace.state().emplace(kLossScaleKey, filled({DType::kF32, {}}, scale->initial));
  }
  if (options.optimizer.average_decay) network.keep_averages();
}

Forward Stepper::build_forward(StepGraph& step, bool is_part) {
  const Value first_sample = is_part ? step.read(kFirstSampleKey, index_type()) : Value();
  Forward forward = network_.build(step, network_.training_forms(), step.read(kStep, index_type()), first_sample);
  if (is_part && network_.modes().batch_norms.training > 0) {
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
  for (const auto& [name, gradient] : result.gradients) reached_.emplace(name, gradient.type());
  return result;
}

Values Stepper::add_update(StepGraph& step, Value loss, NamedValues gradients, const Statistics& statistics) const {
  const Builder::Scope scope(step.builder(), {.role = Role::kOptimize});
  StepCounts counts = {.step = count_steps(step, kStep), .steps = steps_};
  counts.updates = counts.step;
  if (!loss_scale_) {
    for (const auto& [key, value] : statistics) step.write(key, value.after);
    return {loss, update_weights(network_, options_.optimizer, gradients, counts, step)};
  }
  ScaledUpdate update(*loss_scale_, loss, gradients, step);
  for (const auto& [key, value] : statistics) step.write(key, select(update.is_finite(), value.after, value.before));
  counts.updates = step.read(kUpdates, index_type());
  update.write(kUpdates, counts.updates + 1);
  const Value rate = update_weights(network_, options_.optimizer, gradients, counts, update);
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
  const Forward forward = build_forward(step, is_part(step));
  const Values outputs = replay(step.builder(), forward.graph, forward.arguments);
  const Builder::Scope scope(step.builder(), {.role = Role::kLoss});
  loss_count_ = forward.losses.size();
  for (size_t i = 0; i < loss_count_; ++i) add_to(step, count_key(i), outputs[forward.losses[i].count]);
  add_to_totals(step, forward, outputs);
  for (const auto& [key, output] : forward.statistics) {
    const Type& type = statistics_[key] = outputs[output].type();
    if (loss_scale_) step.write(before_key(key), step.read(key, type));
  }
  return {};
}

Values Stepper::build_part(StepGraph& step) {
  Values counts;
  for (size_t i = 0; i < loss_count_; ++i) counts.push_back(step.read(count_key(i), sum_type()));
  const Forward forward = build_forward(step, is_part(step));
  const Differentiated result = add_backward(step, forward, counts);
  for (const auto& [key, output] : forward.statistics) step.write(key, result.outputs[output]);
  const Builder::Scope scope(step.builder(), {.role = Role::kOptimize});
  add_to(step, kLossSumKey, result.loss);
  for (size_t i = 0; i < forward.names.size(); ++i) {
    if (!result.by_argument[i]) continue;
    const int stage = forward.stages.empty() ? 0 : forward.stages[i];
    add_to(step, gradient_sum_key(forward.names[i], stage), result.by_argument[i]);
    if (summed_.emplace(forward.names[i], stage).second) update_.forget();
  }
  return {};
}

Values Stepper::build_update(StepGraph& step) {
  const Builder::Scope scope(step.builder(), {.role = Role::kOptimize});
  for (size_t i = 0; i < loss_count_; ++i) take(step, count_key(i), sum_type());
  NamedValues gradients;
  for (const auto& [name, stage] : summed_) {
    const Value term = take(step, gradient_sum_key(name, stage), reached_.at(name));
    gradients[name] = gradients[name] ? gradients[name] + term : term;
  }
  Statistics statistics;
  if (loss_scale_) {
    for (const auto& [key, type] : statistics_)
      statistics[key] = {take(step, before_key(key), type), step.read(key, type)};
  }
  return add_update(step, take(step, kLossSumKey, sum_type()), gradients, statistics);
}

bool Stepper::is_part(const StepGraph& step) const {
  return text_parts_.empty() ? parts() > 1 : step.whole_samples() > step.batch()[0].dim(0);
}

const Batch* Stepper::begin(const LoadedBatch& loaded) {
  text_parts_.clear();
  if (!loaded.texts) return parts() > 1 || is_pipelined() ? nullptr : &loaded.batch;
  const TextCutter cutter(network_, loaded, parts(), workspace_.position().mesh);
  text_parts_ = cutter.cut();
  return cutter.keeps_whole() && !is_pipelined() ? &text_parts_[0].batch : nullptr;
}

// The parts' sizes differ by one at most, and none is empty.
const Batch& Stepper::select_part(const LoadedBatch& loaded, int64_t part) {
  int64_t& first_sample = *workspace_.change(kFirstSampleKey).data<int64_t>();
  if (loaded.texts) {
    first_sample = text_parts_[part].first;
    return text_parts_[part].batch;
  }
  const Interval samples = Interval::share(loaded.samples, part, count_parts(loaded));
  first_sample = samples.begin;
  Feed::select(loaded, samples.begin, samples.end, part_);
  return part_;
}

Stepper::Estimate Stepper::estimate(const LoadedBatch& loaded) {
  Estimate sum;
  const auto add = [&](const std::shared_ptr<Executable>& one) {
    sum.flops += one->flops();
    sum.cost += one->cost();
    if (one->unshared().empty()) return;
    network_.notify(
        strf("the data ranks cannot share the work of '{}', so each runs it on all the samples", one->unshared()));
  };
  const Batch* whole = begin(loaded);
  if (loaded.texts) {  // another batch may need more memory than this one
    const TextPart largest = TextCutter(network_, loaded, parts(), workspace_.position().mesh).largest();
    (whole != nullptr ? whole_ : count_).prepare(largest.batch);
    if (whole == nullptr) accumulate_.prepare(largest.batch, is_pipelined());
  }
  if (whole != nullptr) {
    add(whole_.prepare(*whole));
    return sum;
  }
  part_ = loaded.batch;
  for (int64_t part = 0; part < count_parts(loaded); ++part) {
    add(count_.prepare(select_part(loaded, part)));
    if (!is_pipelined()) add(accumulate_.prepare(select_part(loaded, part)));
  }
  if (is_pipelined()) {
    for (const auto& part :
         pipelined_.prepare(count_parts(loaded), std::bind_front(&Stepper::select_part, this, std::cref(loaded)))) {
      add(part);
      for (int phase = 0; phase < kPhases; ++phase) sum.phases[phase] += part->phases().costs[phase];
      for (const auto& [link, bytes] : part->phases().links) sum.links[link] = std::max(sum.links[link], bytes);
    }
  }
  add(update_.prepare({}));
  return sum;
}

void Stepper::fit(const LoadedBatch& loaded, const Dataset& validation) {
  if (!options_.run.memory_budget || fit_) return;
  adopt(fit_budget(network_, options_, loaded, validation, workspace_));
  if (parts() > options_.micro_batches) {
    network_.notify(strf("to fit the memory budget, each batch is computed in {} micro-batches", parts()));
  }
  if (workspace_.in_flight < options_.parallel.in_flight.value_or(INT64_MAX)) {
    network_.notify(strf("to fit the memory budget, a stage holds at most {} of them at once", workspace_.in_flight));
  }
}

void Stepper::adopt(const BudgetFit& fit) {
  fit_ = fit;
  workspace_.parts = fit.parts;
  workspace_.in_flight = fit.in_flight;
  workspace_.limit_arena(fit.states[workspace_.position().stage()]);
}

double Stepper::prepare(const LoadedBatch& loaded) {
  const double flops = estimate(loaded).flops;
  for (const std::string& caveat : caveats_) network_.notify(caveat);
  return flops;
}

const Executable& Stepper::start_in_parts(const LoadedBatch& loaded) {
  clear_totals(workspace_);
  for (int64_t part = 0; part < count_parts(loaded); ++part) count_.start(select_part(loaded, part));
  if (!is_pipelined()) {
    for (int64_t part = 0; part < count_parts(loaded); ++part) accumulate_.start(select_part(loaded, part));
    return update_.start({});
  }
  const Pipelined::Select select = std::bind_front(&Stepper::select_part, this, std::cref(loaded));
  pipelined_.prepare(count_parts(loaded), select);
  pipelined_.run(select, [&] { update_.start({}); });
  return *update_.prepare({});
}

// The next batch must not add to this one's sums. A parallel run has no next batch.
void Stepper::abandon_batch() {
  finished_ = started_;
  for (const auto& [key, sum] : workspace_.declared()) {
    if (!key.outlasts_batch() && workspace_.arrangement() == nullptr) workspace_.clear(key);
  }
}

void Stepper::start(const LoadedBatch& loaded) {
  try {
    const Batch* whole = begin(loaded);
    const Outcome& outcome = outcomes_[started_ % outcomes_.size()];
    (whole != nullptr ? whole_.start(*whole) : start_in_parts(loaded)).fetch(outcome.results.get());
    outcome.done->record(Device::Lane::kCompute);
    ++started_;
  } catch (...) {
    abandon_batch();
    throw;
  }
}

StepResult Stepper::finish() {
  const Outcome& outcome = outcomes_[finished_++ % outcomes_.size()];
  try {
    outcome.done->wait();
    if (workspace_.backend().has_failed()) workspace_.backend().finish();
  } catch (...) {
    abandon_batch();
    throw;
  }
  const auto result = [&](size_t index) { return static_cast<const double*>(outcome.results.get())[index]; };
  if (!loss_scale_) return {result(0), result(1)};
  const bool is_skipped = result(3) != 0;
  if (is_skipped && *workspace_.read(kOverflowsKey).data<int64_t>() >= kMostOverflows) {
    fail("{} steps in a row have overflowed, the last with a loss of {} at a loss scale of {}; {}", kMostOverflows,
         result(0), result(2),
         !loss_scale_->is_automatic && std::isfinite(result(0))
             ? "lower --loss-scale, or make it auto"
             : "look for infinity in the data, lower --lr, or use --precision bf16, which has fp32's range");
  }
  return {result(0), result(1), result(2), is_skipped};
}

}  // namespace gradloom
