// The training loop.
#include <chrono>
#include <cmath>
#include <cstdlib>

#include "compile/device_name.h"
#include "dataset/dataset_access.h"
#include "files/model_access.h"
#include "gradloom/files.h"
#include "network/evaluator.h"
#include "train/best.h"
#include "train/checkpoint.h"
#include "train/nan_finder.h"
#include "train/profiler.h"
#include "train/shared_state.h"

namespace gradloom {
namespace {

using Ending = TrainResult::Ending;

// Unless told how often, a run is saved after this long, or after so long that saving takes no more than this share.
constexpr double kSecondsBetweenCheckpoints = 60;
constexpr double kShareOfCheckpoints = 0.02;

constexpr const char* kNanRemedy =
    "add --find-nan to learn where that comes from, on one CPU rank. If the data is finite, lower --lr or use "
    "--clip-norm";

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

// The back end, wrapped in the NaN finder and the profiler if they are asked for. A run without them pays nothing.
struct Instruments {
  Instruments(const TrainOptions& options, const Observer& observer, Rank& rank)
      : backend(open_backend(options.run, &rank)),
        finder(*backend),
        inner(options.find_nan ? finder : *backend),
        profiler(inner, !options.trace_file.empty()),
        outer(!options.trace_file.empty() || observer.on_profile ? profiler : inner) {}

  std::shared_ptr<const Backend> backend;
  NanFinder finder;
  const Backend& inner;
  Profiler profiler;
  const Backend& outer;
};

// Records an output that could not be written. None is worth the weights, so the run goes on.
using AddFailure = std::function<void(const std::string& message)>;

Workspace& ready_to_compile(Workspace& workspace, const std::optional<FoundCheckpoint>& found,
                            const AddFailure& add_failure) {
  workspace.compiler().outlast_dumps(add_failure);
  if (found) follow_kernel_choices(found->checkpoint, workspace);
  return workspace;
}

// The first rank alone reads the checkpoint. One of another model is refused later, with all that differs.
Choices share_choices(const std::optional<FoundCheckpoint>& found, const onnx::Model& model, Rank& rank) {
  Choices choices = found ? choices_of(found->checkpoint) : Choices();
  if (choices.precedent && !list_differences(found->checkpoint.identity, identify(model), "model/", "{}").empty())
    choices = {};
  if (rank.is_alone()) return choices;
  const std::set<std::string> trained = choices.precedent.value_or(std::set<std::string>());
  onnx::Names names(trained.begin(), trained.end());
  Ints head = {std::ssize(names), static_cast<int64_t>(choices.batch_norm), static_cast<int64_t>(choices.dropout)};
  rank.broadcast(head);
  if (head[0] == 0) return {};
  names.resize(head[0]);
  for (std::string& name : names) rank.broadcast(name);
  return {std::set(names.begin(), names.end()), static_cast<LayerMode>(head[1]), static_cast<LayerMode>(head[2])};
}

// The loop of one rank. All the ranks take the same steps, and the first alone keeps checkpoints.
class TrainingLoop {
 public:
  // `folder` is null if this rank keeps no checkpoints.
  TrainingLoop(const onnx::Model& model, const Dataset& data, const Dataset& validation, const TrainOptions& options,
               const Observer& observer, Instruments& instruments, const CheckpointFolder* folder,
               const AddFailure& add_failure, Rank& rank)
      : found_(folder != nullptr ? find_checkpoint(options.checkpoints.folder, options.run.notify) : std::nullopt),
        choices_(share_choices(found_, model, rank)),
        options_(choices_.applied_to(options)),
        observer_(observer),
        instruments_(instruments),
        folder_(folder),
        add_failure_(add_failure),
        rank_(rank),
        workspace_(options_.run, instruments.outer, &rank),
        network_(model, options_.objective, options_.tuning, data, options_.run,
                 ready_to_compile(workspace_, found_, add_failure),
                 {.precedent = choices_.precedent, .validation = validation}),
        feed_(network_.feed(data, false).suit(workspace_.backend().device())),
        training_(network_, feed_, validation, options_, workspace_) {
    for (const std::string& line : chain(describe(network_.weights(), network_.model()), describe(network_.modes())))
      network_.notify(line);
    network_.inspect_labels(feed_);
    if (!validation.empty()) {
      with_context("the validation data", [&] { evaluator_.emplace(network_, validation, workspace_); });
      best_.emplace(network_, workspace_);
    }
    if (folder_ == nullptr && rank.is_alone()) return;
    identity_ = identify(model, data, validation, options_, network_, feed_, training_);
    if (!rank.is_alone()) {
      check_agreement(identify_work(identity_, options_, training_, network_, validation), rank);
      rank.connect();
    }
    resume();
    release_weights(network_, workspace_, rank);
  }

  TrainResult run() {
    if (observer_.on_start) observer_.on_start(done_);
    std::optional<Ending> ending = natural_ending();
    step_time_ = since_saving_ = {};
    instruments_.profiler.trace().start_clock();
    try {
      if (training_.steps == 0) save_unstarted();
      for_each_batch(feed_, training_.order, {done_, ending ? done_ : training_.steps}, workspace_, workspace_.parts,
                     true, [&](int64_t /*step*/, const LoadedBatch& loaded) {
                       ending = advance(loaded);
                       if (ending) throw Ended();
                     });
    } catch (const Ended&) {  // NOLINT(bugprone-empty-catch): it only stops the loader
    } catch (...) {
      rank_.abandon();
      throw;
    }
    std::array<std::int32_t, 1> is_saved = {saved_step_ == done_ ? 1 : 0};
    rank_.join_flags(is_saved);
    TrainResult result = {*ending, done_, best_ ? best_->finish(done_) : std::nullopt, is_saved[0] != 0};
    collect_weights(network_, workspace_, rank_);
    workspace_.release_arena();  // writing the model reads weights that training may not have touched
    return result;
  }

  const Network& network() const { return network_; }

 private:
  struct Ended : std::exception {};

  void resume() {
    const std::optional<FoundCheckpoint> found = std::exchange(found_, std::nullopt);
    with_context(found ? "cannot resume from " + found->path : "cannot resume", [&] {
      if (found) {
        check_same(found->checkpoint.identity, identity_, "",
                   "Give the model, data and options of that run, or give --checkpoint another folder");
        check_follows(network_, choices_.precedent);
        check(found->checkpoint.step() <= training_.steps,
              "it is at step {}, past this run's {}; ask for more --steps or --epochs", found->checkpoint.step(),
              training_.steps);
      }
      restore_shares(found ? found->checkpoint.state : State(), workspace_, rank_);
    });
    done_ = *workspace_.read(kStep).data<int64_t>();
    if (found) saved_step_ = done_;
    if (found) network_.notify(strf("resuming after step {} of {}, from {}", done_, training_.steps, found->path));
    if (folder_ != nullptr) folder_->start_after(done_);
  }

  std::optional<Ending> natural_ending() const {
    if (done_ == training_.steps) return Ending::kFinished;
    const std::optional<int64_t> patience = options_.validation.patience;
    if (patience && best_->waited() >= *patience) return Ending::kStoppedEarly;
    return std::nullopt;
  }

  // The observer hears of a step before it is saved, so a log never lacks a step that a checkpoint has. A device is
  // given the next step before the last is waited for, unless something needs the state in between.
  std::optional<Ending> advance(const LoadedBatch& loaded) {
    start_step(loaded);
    if (const std::optional<int64_t> samples = std::exchange(unfinished_samples_, {})) finish_step(*samples);
    const bool can_run_ahead =
        !is_host(workspace_.backend().device()) && done_ + 1 < training_.steps && !is_validation_due(done_ + 1);
    if (can_run_ahead && !needs_pause(done_ + 1)) {
      unfinished_samples_ = loaded.samples;
      return {};
    }
    const Progress progress = finish_step(loaded.samples);
    if (is_validation_due(done_) || (evaluator_ && done_ == training_.steps)) validate(progress);
    std::optional<Ending> ending = natural_ending();
    needs_pause(done_, !ending);
    const auto [stops, keeps_checkpoints, is_due] = std::exchange(pause_, {});
    if (stops != 0) ending = Ending::kInterrupted;
    if (is_due != 0 || (keeps_checkpoints != 0 && ending)) save();
    return ending;
  }

  // Whether to stop or save after this step. The ranks decide together, since their signals and clocks differ.
  bool needs_pause(int64_t step, bool may_stop = true) {
    auto& [stops, keeps_checkpoints, is_due] = pause_;
    if (may_stop && stops == 0 && observer_.should_stop && observer_.should_stop()) stops = 1;
    keeps_checkpoints = folder_ != nullptr ? 1 : 0;
    if (folder_ != nullptr && is_checkpoint_due(step)) is_due = 1;
    rank_.join_flags(pause_);
    return stops != 0 || is_due != 0;
  }

  void start_step(const LoadedBatch& loaded) {
    if (options_.find_nan)
      instruments_.finder.begin_step(network_, workspace_.declared(), loaded, training_.order.samples(done_));
    instruments_.profiler.begin_step();
    training_.stepper.start(loaded);
    instruments_.profiler.end_step();
  }

  Progress finish_step(int64_t samples) {
    const auto [loss, rate, loss_scale, skipped] = training_.stepper.finish();
    if (const auto fault =
            options_.find_nan ? instruments_.finder.end_step(network_, workspace_.declared(), loss) : std::nullopt) {
      fail("at step {}, {}", done_ + 1, *fault);
    }
    check(std::isfinite(loss) || skipped, "the loss is {} at step {}; {}", std::isnan(loss) ? NAN : loss, done_ + 1,
          kNanRemedy);
    network_.inspect_loss(loss);
    const Progress progress = {
        ++done_,    training_.steps, training_.order.batches_per_epoch(), samples, loss, rate, step_time_.lap(),
        loss_scale, skipped};
    if (observer_.on_step) observer_.on_step(progress);
    return progress;
  }

  bool is_validation_due(int64_t step) const {
    return evaluator_ && step % options_.validation.every.value_or(training_.order.batches_per_epoch()) == 0;
  }

  void validate(const Progress& progress) {
    const Metrics metrics = with_context("the validation data", [&] { return evaluator_->run(); });
    best_->add(done_, metrics.loss, is_validation_due(done_));
    if (observer_.on_validation) observer_.on_validation(progress, metrics);
  }

  bool is_checkpoint_due(int64_t step) const {
    if (const std::optional<int64_t> every = options_.checkpoints.every) return step % *every == 0;
    return since_saving_.seconds() >= std::max(kSecondsBetweenCheckpoints, seconds_to_save_ / kShareOfCheckpoints);
  }

  // A run that has diverged must not push out the checkpoints from before that.
  void save() {
    since_saving_.lap();
    for (const Weight& weight : network_.weights()) {
      check(!weight.is_trainable || fault_in(workspace_.read(weight.key())) == Fault::kNone,
            "'{}' is not finite after step {}; {}", weight.name, done_, kNanRemedy);
    }
    Checkpoint checkpoint = take_checkpoint(network_, workspace_, identity_, options_.tuning.lora.adapter);
    // No rank may go on until all have found their shares finite.
    rank_.meet();
    collect(checkpoint, workspace_, rank_);
    if (folder_ != nullptr) add_to_folder(checkpoint);
    seconds_to_save_ = since_saving_.lap();
  }

  // A run of no steps ends with a checkpoint too, by which its folder knows the model.
  void save_unstarted() {
    std::array<std::int32_t, 1> keeps_checkpoints = {folder_ != nullptr ? 1 : 0};
    rank_.join_flags(keeps_checkpoints);
    if (keeps_checkpoints[0] != 0) save();
  }

  // Of several failures in a row, only the first is reported.
  void add_to_folder(const Checkpoint& checkpoint) {
    try {
      folder_->add(checkpoint.step(), [&](const std::string& path) { write_checkpoint(path, checkpoint); });
      saved_step_ = done_;
      is_saving_failing_ = false;
    } catch (const Error& error) {
      if (!std::exchange(is_saving_failing_, true)) add_failure_(error.what());
    }
  }

  std::optional<FoundCheckpoint> found_;  // until it is restored
  const Choices choices_;
  const TrainOptions options_;
  const Observer& observer_;
  Instruments& instruments_;
  const CheckpointFolder* folder_;
  const AddFailure& add_failure_;
  Rank& rank_;
  Workspace workspace_;
  const Network network_;
  const Feed feed_;
  TrainingSetup training_;
  std::optional<Evaluator> evaluator_;
  std::optional<BestSoFar> best_;
  Identity identity_;
  int64_t done_ = 0;                           // steps
  std::optional<int64_t> unfinished_samples_;  // of a step that a device is still running
  std::array<std::int32_t, 3> pause_ = {};     // whether to stop, whether checkpoints are kept, and whether one is due
  std::optional<int64_t> saved_step_;
  bool is_saving_failing_ = false;
  Stopwatch step_time_;
  Stopwatch since_saving_;
  double seconds_to_save_ = 0;
};

void check_has_data(const Validation& options, const Dataset& validation) {
  const char* option = options.patience ? "--patience" : options.keep_best ? "--keep-best" : "--validate-every";
  require(!validation.empty() || (!options.patience && !options.keep_best && !options.every),
          "{} needs validation data; give --val or --val-split", option);
}

// To load a kernel at its first launch, CUDA may wait for those that are running, and hold up all other launches. Where
// NCCL's kernels run beside the rest, two GPUs could then wait for each other.
void load_kernels_early(const TrainOptions& options) {
  const bool overlaps = options.parallel.data > 1 || options.parallel.pipeline > 1;
  if (overlaps && DeviceName::parse(options.run.device).is_gpu) setenv("CUDA_MODULE_LOADING", "EAGER", 0);
}

TrainOptions options_for(const Rank& rank, TrainOptions options) {
  RunOptions& run = options.run;
  if (options.find_nan)
    run.disabled_passes = chain(run.disabled_passes, onnx::Names{"fuse", "fuse-addends", "chunk-logits",
                                                                 "recompute-cheap", "band", "mask-products"});
  if (run.threads == 0) run.threads = rank.cores();
  if (run.device == "cuda") run.device = strf("cuda:{}", rank.place_on_host() % cuda::count_devices());
  if (!rank.is_first_in_process()) run.is_cancelled = nullptr;
  if (rank.is_first()) return options;
  run.notify = nullptr;
  run.dump_folder.clear();
  options.checkpoints = {};
  return options;
}

void write_traces(const std::string& path, const Trace& own, Communicator& world, const AddFailure& add_failure) {
  const auto send = [&](const std::string& text) {
    const int64_t size = std::ssize(text);
    world.send(0, &size, sizeof size);
    if (size > 0) world.send(0, text.data(), size);
  };
  if (world.member() > 0) {
    own.print(world.member(), send);
    return send("");
  }
  int rank = 1;
  const auto receive = [&](const Trace::Sink& sink) {
    while (rank < world.members()) {
      int64_t size = 0;
      world.receive(rank, &size, sizeof size);
      if (size == 0) {  // that rank has sent all its trace
        ++rank;
        continue;
      }
      std::string text(size, ' ');
      world.receive(rank, text.data(), size);
      sink(text);
    }
  };
  try {
    Trace::write(path, [&](const Trace::Sink& sink) {
      own.print(0, sink);
      receive(sink);
    });
  } catch (const Error& error) {
    add_failure(error.what());
    receive([](const std::string& /*text*/) {});  // the other ranks wait until theirs is taken
  }
}

}  // namespace

TrainResult train(Model& model, const Dataset& data, const Dataset& validation, const TrainOptions& given,
                  const Observer& observer) {
  TrainOptions options = given;
  options.objective = with_implied_loss(given.objective, data);
  check_options(options);
  check_has_data(options.validation, validation);
  load_kernels_early(options);
  TrainResult result;
  run_ranks(options.parallel, [&](Rank& rank) {
    const TrainOptions own = options_for(rank, options);
    const Observer told = rank.is_first_in_process() ? observer : Observer();
    if (rank.is_first()) Files().reads(model).reads(data).reads(validation).uses(own).check();
    const std::shared_ptr<void> folders = Files().uses(own).make_folders();
    std::optional<CheckpointFolder> folder;
    if (!own.checkpoints.folder.empty()) folder.emplace(own.checkpoints);

    Instruments instruments(own, told, rank);
    std::vector<std::string> failures;
    const AddFailure add_failure = [&](const std::string& message) {
      failures.push_back(message);
      if (own.run.notify) own.run.notify("warning: " + message);
    };
    TrainingLoop loop(ModelAccess::of(model), data, validation, own, told, instruments, folder ? &*folder : nullptr,
                      add_failure, rank);
    TrainResult ended = loop.run();
    if (rank.is_first_in_process()) ModelAccess::of(model) = loop.network().trained_model();
    if (told.on_trained) told.on_trained(ended);
    if (!own.trace_file.empty()) write_traces(own.trace_file, instruments.profiler.trace(), rank.world(), add_failure);
    ended.failures = failures;
    if (rank.is_first_in_process()) result = ended;
    if (told.on_profile) told.on_profile(instruments.profiler.table());
  });
  return result;
}

}  // namespace gradloom
