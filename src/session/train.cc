// The training loop.
#include "session/train.h"

#include <chrono>
#include <cmath>

#include "backends/cpu/lower/backend.h"
#include "gradloom/files.h"
#include "session/evaluator.h"
#include "session/model_access.h"
#include "session/profiler.h"
#include "training/optimizer.h"

namespace gradloom {
namespace {

class Stopwatch {
 public:
  // The seconds since the last lap, or since it was made.
  double lap() {
    const Clock::time_point before = std::exchange(last_, Clock::now());
    return std::chrono::duration<double>(last_ - before).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_ = Clock::now();
};

}  // namespace

void check_options(const TrainOptions& options) {
  check_objective(options.objective);
  check_optimizer(options.optimizer);
  if (options.epochs < 0 || options.epochs > INT32_MAX || options.steps.value_or(0) < 0) {
    throw UsageError("the number of epochs or steps is out of range");
  }
  if (options.micro_batches < 1) {
    throw UsageError(strf("there are {} micro-batches; expected at least 1", options.micro_batches));
  }
}

Training::Training(const Network& network, const Feed& feed, const TrainOptions& options, Workspace& workspace)
    : order({feed.samples(), network.batch_size(), options.shuffle, options.drop_last, options.run.seed}),
      steps(options.steps.value_or(options.epochs * order.batches_per_epoch())),
      trainer(network, feed, options, std::max<int64_t>(steps, 1), workspace) {
  const auto prepare = [&](int64_t step) {
    LoadedBatch room = feed.make_room(order.batch_size(step));
    feed.load(order.samples(step), room);
    return trainer.prepare(room);
  };
  flops = prepare(0);
  prepare(std::clamp<int64_t>(steps, 1, order.batches_per_epoch()) - 1);
}

TrainResult train(Model& model, const Dataset& data, const Dataset& validation, const TrainOptions& options,
                  const Observer& observer) {
  check_options(options);
  const bool traces = !options.trace_file.empty();
  if (traces) check_output(options.trace_file, model.files());
  Profiler profiler(cpu::backend(), traces);
  Workspace workspace(options.run, traces || observer.on_profile ? profiler : cpu::backend());
  const Network network(ModelAccess::of(model), options.objective, options.tuning, data, options.run, workspace);
  const Feed feed = network.feed(data, false);
  network.inspect_labels(feed);
  Training training(network, feed, options, workspace);
  const int64_t steps = training.steps;
  const int64_t steps_per_epoch = training.order.batches_per_epoch();
  std::optional<Evaluator> evaluator;
  if (!validation.empty()) {
    with_context("the validation data", [&] { evaluator.emplace(network, validation, workspace); });
  }

  Stopwatch stopwatch;
  for_each_batch(feed, training.order, 0, steps, [&](int64_t step, const LoadedBatch& loaded) {
    profiler.begin_step();
    const auto [loss, rate, loss_scale, skipped] = training.trainer.step(loaded);
    profiler.end_step();
    check(std::isfinite(loss) || skipped,
          "the loss is {} at step {}; look for NaN or infinity in the data, lower --lr, or use --clip-norm", loss,
          step + 1);
    network.inspect_loss(loss);
    const Progress progress = {step + 1, steps,           steps_per_epoch, loaded.samples, loss,
                               rate,     stopwatch.lap(), loss_scale,      skipped};
    if (observer.on_step) observer.on_step(progress);
    const bool ends_epoch = progress.step % steps_per_epoch == 0 || progress.step == steps;
    if (evaluator && ends_epoch && observer.on_validation) observer.on_validation(progress, evaluator->run());
  });
  ModelAccess::of(model) = network.trained_model();
  if (traces) profiler.trace().write(options.trace_file);
  if (observer.on_profile) observer.on_profile(profiler.table());
  return {.steps = steps};
}

}  // namespace gradloom
