#include "session/train.h"

#include "session/best.h"
#include "training/optimizer.h"

namespace gradloom {
namespace {

void check_positive(const char* option, std::optional<int64_t> count) {
  if (count.value_or(1) < 1) throw UsageError(strf("{} is {}; expected at least 1", option, *count));
}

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
  check_positive("--validate-every", options.validation.every);
  check_positive("--patience", options.validation.patience);
  const Checkpoints& checkpoints = options.checkpoints;
  check_positive("--checkpoint-every", checkpoints.every);
  check_positive("--checkpoint-keep", checkpoints.keep);
  if (checkpoints.folder.empty() && (checkpoints.resume || checkpoints.every)) {
    throw UsageError(strf("{} needs --checkpoint DIR", checkpoints.resume ? "--resume" : "--checkpoint-every"));
  }
}

Training::Training(const Network& network, const Feed& feed, const Dataset& validation, const TrainOptions& options,
                   Workspace& workspace)
    : order({feed.samples(), network.batch_size(), options.shuffle, options.drop_last, options.run.seed}),
      steps(options.steps.value_or(options.epochs * order.batches_per_epoch())),
      stepper(network, options, std::max<int64_t>(steps, 1), workspace) {
  if (options.validation.keep_best) reserve_best(network, workspace);
  const auto prepare = [&](int64_t step) {
    LoadedBatch room = feed.make_room(order.batch_size(step));
    feed.load(order.samples(step), room);
    stepper.fit(room, validation);
    return stepper.prepare(room);
  };
  flops = prepare(0);
  prepare(std::clamp<int64_t>(steps, 1, order.batches_per_epoch()) - 1);
  network.check_targets(feed);
}

}  // namespace gradloom
