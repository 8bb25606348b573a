// The training loop.
#include <chrono>
#include <cmath>

#include "session/evaluator.h"
#include "session/model_access.h"
#include "session/trainer.h"

namespace gradloom {
namespace {

void check_options(const TrainOptions& options) {
  check_objective(options.objective);
  check_optimizer(options.optimizer);
  if (options.epochs < 0 || options.epochs > INT32_MAX || options.steps.value_or(0) < 0)
    throw UsageError("the number of epochs or steps is out of range");
  if (options.micro_batches < 1)
    throw UsageError(strf("there are {} micro-batches; expected at least 1", options.micro_batches));
}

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

void train_model(onnx::Model& model, const Arrays& data, const Arrays& validation, const TrainOptions& options,
                 const Observer& observer) {
  Workspace workspace(options.run);
  const Network network(model, options.objective, options.tuning, options.run, workspace);
  const Feed feed = network.feed(data, false);
  data::BatchOrder order({feed.samples(), network.batch_size(), options.shuffle, options.drop_last, options.run.seed});
  const int64_t steps_per_epoch = order.batches_per_epoch();
  const int64_t steps = options.steps.value_or(options.epochs * steps_per_epoch);

  // Everything is compiled first, so that what can be refused is refused before any work.
  Trainer trainer(network, feed, options, std::max<int64_t>(steps, 1), workspace);
  for (const int64_t step : {int64_t{0}, std::clamp<int64_t>(steps, 1, steps_per_epoch) - 1}) {
    LoadedBatch room = feed.make_room(order.batch_size(step));
    feed.load(order.samples(step), room);
    trainer.prepare(room);
  }
  std::optional<Evaluator> evaluator;
  if (!validation.empty())
    with_context("the validation data", [&] { evaluator.emplace(network, validation, workspace); });

  Stopwatch stopwatch;
  for_each_batch(feed, order, steps, [&](int64_t step, const LoadedBatch& loaded) {
    const auto [loss, rate] = trainer.step(loaded);
    check(std::isfinite(loss),
          "the loss is {} at step {}; look for NaN or infinity in the data, lower --lr, or use --clip-norm", loss,
          step + 1);
    const Progress progress = {step + 1, steps, steps_per_epoch, loaded.samples, loss, rate, stopwatch.lap()};
    if (observer.on_step) observer.on_step(progress);
    const bool ends_epoch = progress.step % steps_per_epoch == 0 || progress.step == steps;
    if (evaluator && ends_epoch && observer.on_validation) observer.on_validation(progress, evaluator->run());
  });
  store_weights(network.weights(), workspace.state(), model);
}

}  // namespace

void train(Model& model, const Arrays& data, const Arrays& validation, const TrainOptions& options,
           const Observer& observer) {
  check_options(options);
  train_model(ModelAccess::of(model), data, validation, options, observer);
}

}  // namespace gradloom
