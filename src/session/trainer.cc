#include "session/trainer.h"

#include "ir/rewrite.h"
#include "ops/ops.h"
#include "session/evaluator.h"
#include "session/layer_forms.h"
#include "session/update.h"

namespace gradloom {
namespace {

Type index_type() { return {DType::kI64, {}}; }
Type sum_type() { return {DType::kF64, {}}; }

std::string count_key(size_t loss) { return strf("batch/count/{}", loss); }
std::string gradient_key(const std::string& weight) { return "batch/gradient/" + weight; }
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

Trainer::Trainer(const Network& network, const Feed& feed, const TrainOptions& options, int64_t steps,
                 Workspace& workspace)
    : network_(network),
      feed_(feed),
      options_(options),
      steps_(steps),
      trainable_(trainable_names(network)),
      whole_(workspace, std::bind_front(&Trainer::build_whole, this)),
      count_(workspace, std::bind_front(&Trainer::build_count, this)),
      accumulate_(workspace, std::bind_front(&Trainer::build_part, this)),
      update_(workspace, std::bind_front(&Trainer::build_update, this)) {
  workspace.state()[kFirstSampleKey] = zeros(index_type());
  first_sample_ = workspace.state()[kFirstSampleKey].data<int64_t>();
  if (options.micro_batches > 1 && uses_batch_statistics(network.model(), options.tuning)) {
    network.notify("BatchNormalization takes its statistics from each micro-batch, not from the whole batch");
  }
}

Forward Trainer::build_forward(StepGraph& step, bool is_part) const {
  const Value first_sample = is_part ? step.read(kFirstSampleKey, index_type()) : Value();
  return network_.build(step, feed_, Forms::training(options_.tuning), step.read("step", index_type()), first_sample);
}

Differentiated Trainer::add_backward(StepGraph& step, const Forward& forward, const Values& counts) {
  Differentiated result = differentiate(step.builder(), forward, trainable_, counts);
  check(!result.gradients.empty(),
        "no gradient reaches any parameter: each path to the loss is cut, by an integer, a "
        "rounding or a stopped gradient; read an earlier tensor with --output");
  // A graph that is specialised on its data speaks only for that data.
  if (reached_.empty() && forward.specialized.empty()) report_unreached(network_, trainable_, result);
  for (const auto& [name, gradient] : result.gradients) {
    if (reached_.emplace(name, gradient.type()).second) update_.forget();
  }
  for (const auto& [key, output] : forward.statistics) step.write(key, result.outputs[output]);
  return result;
}

Value Trainer::add_optimizer(StepGraph& step, const std::map<std::string, Value>& gradients) const {
  const Value count = count_steps(step, "step");
  return update_weights(network_, options_.optimizer, gradients, {count, steps_, count}, step);
}

Values Trainer::build_whole(StepGraph& step) {
  const Differentiated result = add_backward(step, build_forward(step, false), {});
  return {result.loss, add_optimizer(step, result.gradients)};
}

Values Trainer::build_count(StepGraph& step) {
  const Forward forward = build_forward(step, true);
  const Values outputs = replay(step.builder(), forward.graph, forward.arguments);
  const Builder::Scope scope(step.builder(), {.role = Role::kLoss});
  loss_count_ = forward.losses.size();
  for (size_t i = 0; i < loss_count_; ++i) add_to(step, count_key(i), outputs[forward.losses[i].count]);
  return {};
}

Values Trainer::build_part(StepGraph& step) {
  Values counts;
  for (size_t i = 0; i < loss_count_; ++i) counts.push_back(step.read(count_key(i), sum_type()));
  const Differentiated result = add_backward(step, build_forward(step, true), counts);
  const Builder::Scope scope(step.builder(), {.role = Role::kOptimize});
  add_to(step, kLossKey, result.loss);
  for (const auto& [name, gradient] : result.gradients) add_to(step, gradient_key(name), gradient);
  return {};
}

Values Trainer::build_update(StepGraph& step) {
  const Builder::Scope scope(step.builder(), {.role = Role::kOptimize});
  for (size_t i = 0; i < loss_count_; ++i) take(step, count_key(i), sum_type());
  std::map<std::string, Value> gradients;
  for (const auto& [name, type] : reached_) gradients[name] = take(step, gradient_key(name), type);
  return {take(step, kLossKey, sum_type()), add_optimizer(step, gradients)};
}

// The parts' sizes differ by one at most, and none is empty.
template <class Visit>
void Trainer::for_each_part(const LoadedBatch& loaded, const Visit& visit) {
  const int64_t parts = std::min(options_.micro_batches, loaded.samples);
  for (int64_t part = 0; part < parts; ++part) {
    *first_sample_ = loaded.samples * part / parts;
    Feed::select(loaded, *first_sample_, loaded.samples * (part + 1) / parts, part_);
    visit(part_);
  }
}

double Trainer::prepare(const LoadedBatch& loaded) {
  if (options_.micro_batches == 1) return whole_.prepare(loaded.batch);
  part_ = loaded.batch;
  double flops = 0;
  for_each_part(loaded, [&](const Batch& part) {
    flops += count_.prepare(part);
    flops += accumulate_.prepare(part);
  });
  return flops + update_.prepare({});
}

StepResult Trainer::step(const LoadedBatch& loaded) {
  if (options_.micro_batches > 1) {
    for_each_part(loaded, [&](const Batch& part) { count_.run(part); });
    for_each_part(loaded, [&](const Batch& part) { accumulate_.run(part); });
  }
  const std::vector<Tensor>& results = options_.micro_batches > 1 ? update_.run({}) : whole_.run(loaded.batch);
  return {*results[0].data<double>(), *results[1].data<double>()};
}

}  // namespace gradloom
