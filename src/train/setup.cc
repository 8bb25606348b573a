#include "train/setup.h"

#include "compile/device_name.h"
#include "step/arrange.h"
#include "train/best.h"
#include "train/shared_state.h"
#include "training/optimizer.h"

namespace gradloom {
namespace {

// Batches of text differ in shape. This many show the usual shapes, and a rare one is compiled when it comes.
constexpr int64_t kForeseenBatches = 32;

void check_positive(const char* option, std::optional<int64_t> count) {
  require(count.value_or(1) >= 1, "{} is {}; expected at least 1", option, count.value_or(1));
}

void tell_of_idle_ranks(const Network& network, const Parallel& options, int64_t samples, int64_t parts) {
  if (options.zero > 0 && options.data == 1) network.notify("--zero divides nothing, since there is one data rank");
  if (options.pipeline > 1 && parts == 1) {
    network.notify("with one micro-batch the stages take turns; give --micro-batches so that they work at once");
  }
  if (samples / parts < options.data && options.data > 1) {
    network.notify(strf("there are {} samples at a time for {} data ranks, so some ranks gain nothing", samples / parts,
                        options.data));
  }
}

}  // namespace

void check_options(const TrainOptions& options) {
  check_objective(options.objective);
  check_optimizer(options.optimizer);
  require(options.epochs >= 0 && options.epochs <= INT32_MAX && options.steps.value_or(0) >= 0,
          "the number of epochs or steps is out of range");
  require(options.micro_batches >= 1, "there are {} micro-batches; expected at least 1", options.micro_batches);
  const bool is_plain = count_ranks(mesh_of(options.parallel)) == 1 && !DeviceName::parse(options.run.device).is_gpu;
  require(is_plain || !options.find_nan, "--find-nan works on one CPU rank; leave out --parallel and --device");
  // Ranks that chose differently would round differently, and their copies of a weight would drift apart.
  require(count_ranks(mesh_of(options.parallel)) == 1 || !options.run.autotune,
          "--autotune works on one GPU; leave out --parallel");
  check_positive("--validate-every", options.validation.every);
  check_positive("--patience", options.validation.patience);
  const Checkpoints& checkpoints = options.checkpoints;
  check_positive("--checkpoint-every", checkpoints.every);
  check_positive("--checkpoint-keep", checkpoints.keep);
  require(!checkpoints.folder.empty() || (!checkpoints.resume && !checkpoints.every), "{} needs --checkpoint DIR",
          checkpoints.resume ? "--resume" : "--checkpoint-every");
}

TrainingSetup::TrainingSetup(const Network& network, const Feed& feed, const Dataset& validation,
                             const TrainOptions& options, Workspace& workspace)
    : order({feed.samples(), network.batch_size(), options.shuffle, options.drop_last, options.run.seed}),
      steps(options.steps.value_or(options.epochs * order.batches_per_epoch())),
      stepper(network, options, std::max<int64_t>(steps, 1), workspace) {
  LoadedBatch room = first_batch(feed);
  if (const Mesh mesh = mesh_of(options.parallel); count_ranks(mesh) > 1) {
    Rank* rank = workspace.rank();
    const TextPart text = room.texts ? TextCutter(network, room, options.micro_batches, mesh).largest() : TextPart();
    const Batch& batch = room.texts ? text.batch : room.batch;
    workspace.distribute(std::make_shared<Arrangement>(arrange(network, options, batch, workspace)),
                         rank != nullptr ? rank->position() : largest_rank(mesh, 0));
    if (rank != nullptr) unshare_weights(network, workspace, *rank);
  }
  if (options.validation.keep_best) reserve_best(network, workspace);
  stepper.fit(room, validation);
  flops = stepper.prepare(room);
  tell_of_idle_ranks(network, options.parallel, room.samples, std::min(stepper.parts(), room.samples));
  feed.load(order.samples(std::clamp<int64_t>(steps, 1, order.batches_per_epoch()) - 1), room);
  stepper.prepare(room);
  for (int64_t step = 1; room.texts && step < std::min(steps, kForeseenBatches); ++step) {
    feed.load(order.samples(step), room);
    stepper.prepare(room);
  }
  network.check_targets(feed);
}

LoadedBatch TrainingSetup::first_batch(const Feed& feed) {
  LoadedBatch room = feed.make_room(order.batch_size(0));
  feed.load(order.samples(0), room);
  return room;
}

}  // namespace gradloom
