#pragma once

#include "gradloom/dataset.h"
#include "gradloom/learning.h"
#include "gradloom/model.h"
#include "gradloom/options.h"
#include "gradloom/parallel.h"

namespace gradloom {

/// Where and when a run is saved, so that another process can go on with it and reach the same bits.
struct Checkpoints {
  /// A pattern for the names of the files in the folder.
  static constexpr const char* kNames = "step-[0-9]*.safetensors";

  /// If empty, none are kept. It may hold earlier checkpoints only with `resume`.
  std::string folder;
  /// In steps. By default about once a minute. There is always one when the run ends or is interrupted.
  std::optional<std::int64_t> every;
  std::int64_t keep = 3;
  /// Goes on from the newest checkpoint that is whole, or starts afresh if there is none.
  bool resume = false;
};

/// What is done with the validation data.
struct Validation {
  /// In steps. By default after each epoch. The last step is validated too.
  std::optional<std::int64_t> every;
  /// Ends the run after this many validations in a row without a new lowest loss.
  std::optional<std::int64_t> patience;
  /// The model gets the weights that had the lowest loss, instead of the last.
  bool keep_best = false;
};

struct TrainOptions {
  RunOptions run;
  Objective objective;
  Tuning tuning;
  Optimizer optimizer;
  std::int64_t epochs = 1;
  /// If set, this decides the length of the run, and goes round the data as often as it needs.
  std::optional<std::int64_t> steps;
  /// Each batch is computed in this many parts.
  std::int64_t micro_batches = 1;
  bool shuffle = true;
  bool drop_last = false;
  /// If set, the first million kernel calls are written to this file at the end, as JSON that Perfetto opens.
  std::string trace_file;
  Checkpoints checkpoints;
  Validation validation;
  /// Checks every operator's results, slowly, so that the error for a NaN or an infinity names where it came from.
  bool find_nan = false;
  Parallel parallel;
};

struct Progress {
  std::int64_t step = 0;  ///< counts from 1
  std::int64_t steps = 0;
  std::int64_t steps_per_epoch = 0;
  std::int64_t samples = 0;  ///< in this step's batch
  double loss = 0;           ///< of that batch, before the update
  double learning_rate = 0;
  double seconds = 0;                ///< since the step before ended
  std::optional<double> loss_scale;  ///< that this step used
  bool skipped = false;              ///< since it overflowed; the loss may then not be finite
};

struct TrainResult {
  enum class Ending : std::uint8_t { kFinished, kStoppedEarly, kInterrupted };
  struct Best {
    std::int64_t step = 0;
    double loss = 0;
  };

  Ending ending = Ending::kFinished;
  std::int64_t steps = 0;  ///< that are done, those before a resume included
  /// The validation with the lowest loss.
  std::optional<Best> best;
  /// Whether a checkpoint holds the last step.
  bool is_saved = false;
  /// Why a checkpoint, a dump or the trace could not be written. The run goes on without them, and notifies at once.
  std::vector<std::string> failures;
};

struct Observer {
  /// When nothing more can be refused. It gets the number of steps that a checkpoint has brought back.
  std::function<void(std::int64_t)> on_start;
  std::function<void(const Progress&)> on_step;
  std::function<void(const Progress&, const Metrics&)> on_validation;
  /// If set, kernels are timed, and at the end this gets a table for people to read.
  std::function<void(const std::string&)> on_profile;
  /// Is asked after each step but the last, and interrupts the run by returning true.
  std::function<bool()> should_stop;
  /// When the model has its new weights. A model that is saved here is on the disk before the trace takes room there.
  std::function<void(const TrainResult&)> on_trained;
};

/// Updates the model's weights, also when it is interrupted. `validation` may be empty. If it fails, the weights are
/// unspecified.
///
/// Under an MPI launcher every process makes the same call, has its observer told, and gets the weights. Rank 0 alone
/// gives notes and writes files. Where the ranks are threads, the callbacks come on the caller's thread, but a custom
/// operator or pass is called on all of them at once.
GRADLOOM_API TrainResult train(Model& model, const Dataset& data, const Dataset& validation,
                               const TrainOptions& options, const Observer& observer = {});

/// The `Dataset::metadata` that the run in this folder began with. It is empty if there is no checkpoint yet.
GRADLOOM_API std::map<std::string, std::string> resumed_metadata(const std::string& folder);

/// Makes the model that a run started from what that run would have made it, had it ended at a checkpoint. `path` is
/// the checkpoint, or a folder for its newest whole one. `notify` is told which that is.
GRADLOOM_API void apply_checkpoint(Model& model, const std::string& path,
                                   const std::function<void(const std::string&)>& notify = {});

}  // namespace gradloom
