// The training loop.
#include <chrono>
#include <cmath>

#include "backends/cpu/lower/backend.h"
#include "gradloom/files.h"
#include "session/best.h"
#include "session/checkpoint_folder.h"
#include "session/evaluator.h"
#include "session/model_access.h"
#include "session/nan_finder.h"
#include "session/profiler.h"

namespace gradloom {
namespace {

using Ending = TrainResult::Ending;

// Unless told how often, a run is saved after this long, or after so long that saving takes no more than this share.
constexpr double kSecondsBetweenCheckpoints = 60;
constexpr double kShareOfCheckpoints = 0.02;

constexpr const char* kNanRemedy =
    "add --find-nan to learn where that comes from. If the data is finite, lower --lr or use --clip-norm";

class Stopwatch {
 public:
  // Since the last lap, or since it was made.
  double seconds() const { return std::chrono::duration<double>(Clock::now() - last_).count(); }
  double lap() {
    const Clock::time_point before = std::exchange(last_, Clock::now());
    return std::chrono::duration<double>(last_ - before).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_ = Clock::now();
};

// The back end, inside those that watch it. A run that wants neither pays nothing.
struct Instruments {
  Instruments(const TrainOptions& options, const Observer& observer)
      : finder(cpu::backend()),
        inner(options.find_nan ? finder : cpu::backend()),
        profiler(inner, !options.trace_file.empty()),
        outer(!options.trace_file.empty() || observer.on_profile ? profiler : inner) {}

  NanFinder finder;
  const Backend& inner;
  Profiler profiler;
  const Backend& outer;
};

class Loop {
 public:
  // `folder` is null if no checkpoints are kept.
  Loop(const onnx::Model& model, const Dataset& data, const Dataset& validation, const TrainOptions& options,
       const Observer& observer, Instruments& instruments, const CheckpointFolder* folder)
      : options_(options),
        observer_(observer),
        instruments_(instruments),
        folder_(folder),
        workspace_(options.run, instruments.outer),
        network_(model, options.objective, options.tuning, data, options.run, workspace_),
        feed_(network_.feed(data, false)),
        training_(network_, feed_, validation, options, workspace_) {
    network_.inspect_labels(feed_);
    if (!validation.empty()) {
      with_context("the validation data", [&] { evaluator_.emplace(network_, validation, workspace_); });
      best_.emplace(network_, workspace_.state());
    }
    if (folder_ == nullptr) return;
    identity_ = identify(model, data, validation, options, network_, feed_, training_);
    if (const auto found = find_checkpoint(options.checkpoints.folder, options.run.notify)) {
      with_context("cannot resume from " + found->path, [&] { resume(found->checkpoint); });
      network_.notify(strf("resuming after step {} of {}, from {}", done_, training_.steps, found->path));
    }
    folder_->start_after(done_);
  }

  TrainResult run() {
    if (observer_.on_start) observer_.on_start(done_);
    std::optional<Ending> ending = natural_ending();
    step_time_ = since_saving_ = {};
    try {
      for_each_batch(feed_, training_.order, done_, ending ? done_ : training_.steps,
                     [&](int64_t /*step*/, const LoadedBatch& loaded) {
                       ending = advance(loaded);
                       if (ending) throw Ended();
                     });
    } catch (const Ended&) {  // NOLINT(bugprone-empty-catch): it only stops the loader
    }
    return {*ending, done_, best_ ? best_->finish(done_) : std::nullopt};
  }

  const Network& network() const { return network_; }

 private:
  struct Ended : std::exception {};

  void resume(const Checkpoint& checkpoint) {
    check_same(checkpoint.identity, identity_, "",
               "Give the model, data and options of that run, or give --checkpoint another folder");
    done_ = checkpoint.step();
    check(done_ <= training_.steps, "it is at step {}, past this run's {}; ask for more --steps or --epochs", done_,
          training_.steps);
    restore_state(checkpoint, workspace_.state());
  }

  std::optional<Ending> natural_ending() const {
    if (done_ == training_.steps) return Ending::kFinished;
    const std::optional<int64_t> patience = options_.validation.patience;
    if (patience && best_->waited() >= *patience) return Ending::kStoppedEarly;
    return std::nullopt;
  }

  // The observer hears of a step before it is saved, so a log never lacks a step that a checkpoint has.
  std::optional<Ending> advance(const LoadedBatch& loaded) {
    const auto [loss, rate, loss_scale, skipped] = take_step(loaded);
    const Progress progress = {
        ++done_,    training_.steps, training_.order.batches_per_epoch(), loaded.samples, loss, rate, step_time_.lap(),
        loss_scale, skipped};
    if (observer_.on_step) observer_.on_step(progress);
    if (evaluator_) validate_if_due(progress);
    std::optional<Ending> ending = natural_ending();
    if (!ending && observer_.should_stop && observer_.should_stop()) ending = Ending::kInterrupted;
    if (folder_ != nullptr && (ending || is_checkpoint_due())) save();
    return ending;
  }

  StepResult take_step(const LoadedBatch& loaded) {
    NanFinder& finder = instruments_.finder;
    if (options_.find_nan) finder.begin_step(network_, workspace_.state(), loaded, training_.order.samples(done_));
    instruments_.profiler.begin_step();
    const StepResult result = training_.stepper.step(loaded);
    instruments_.profiler.end_step();
    if (options_.find_nan) {
      if (const auto fault = finder.end_step(network_, workspace_.state(), result.loss)) {
        fail("at step {}, {}", done_ + 1, *fault);
      }
    }
    check(std::isfinite(result.loss) || result.skipped, "the loss is {} at step {}; {}",
          std::isnan(result.loss) ? NAN : result.loss, done_ + 1, kNanRemedy);
    network_.inspect_loss(result.loss);
    return result;
  }

  void validate_if_due(const Progress& progress) {
    const bool is_regular = done_ % options_.validation.every.value_or(progress.steps_per_epoch) == 0;
    if (!is_regular && done_ != training_.steps) return;
    const Metrics metrics = with_context("the validation data", [&] { return evaluator_->run(); });
    best_->add(done_, metrics.loss, is_regular);
    if (observer_.on_validation) observer_.on_validation(progress, metrics);
  }

  bool is_checkpoint_due() const {
    if (const std::optional<int64_t> every = options_.checkpoints.every) return done_ % *every == 0;
    return since_saving_.seconds() >= std::max(kSecondsBetweenCheckpoints, seconds_to_save_ / kShareOfCheckpoints);
  }

  // A run that has diverged must not push out the checkpoints from before that.
  void save() {
    since_saving_.lap();
    for (const Weight& weight : network_.weights()) {
      check(!weight.is_trainable || fault_in(workspace_.state().at(weight.key())) == Fault::kNone,
            "'{}' is not finite after step {}; {}", weight.name, done_, kNanRemedy);
    }
    folder_->add(take_checkpoint(network_, workspace_.state(), identity_, options_.tuning.lora.adapter));
    seconds_to_save_ = since_saving_.lap();
  }

  const TrainOptions& options_;
  const Observer& observer_;
  Instruments& instruments_;
  const CheckpointFolder* folder_;
  Workspace workspace_;
  const Network network_;
  const Feed feed_;
  Training training_;
  std::optional<Evaluator> evaluator_;
  std::optional<BestSoFar> best_;
  Identity identity_;
  int64_t done_ = 0;  // steps
  Stopwatch step_time_;
  Stopwatch since_saving_;
  double seconds_to_save_ = 0;
};

void check_has_data(const Validation& options, const Dataset& validation) {
  const char* option = options.patience ? "--patience" : options.keep_best ? "--keep-best" : "--validate-every";
  if (validation.empty() && (options.patience || options.keep_best || options.every)) {
    throw UsageError(strf("{} needs validation data; give --val or --val-split", option));
  }
}

}  // namespace

TrainResult train(Model& model, const Dataset& data, const Dataset& validation, const TrainOptions& options,
                  const Observer& observer) {
  check_options(options);
  check_has_data(options.validation, validation);
  if (!options.trace_file.empty()) check_output(options.trace_file, model.files());
  std::optional<CheckpointFolder> folder;
  if (!options.checkpoints.folder.empty()) folder.emplace(options.checkpoints);
  TrainOptions completed = options;
  if (options.find_nan) {
    completed.run.disabled_passes =
        chain(options.run.disabled_passes, onnx::Names{"fuse", "fuse-addends", "chunk-logits"});
  }

  Instruments instruments(options, observer);
  Loop loop(ModelAccess::of(model), data, validation, completed, observer, instruments, folder ? &*folder : nullptr);
  const TrainResult result = loop.run();
  ModelAccess::of(model) = loop.network().trained_model();
  if (!options.trace_file.empty()) instruments.profiler.trace().write(options.trace_file);
  if (observer.on_profile) observer.on_profile(instruments.profiler.table());
  return result;
}

}  // namespace gradloom
