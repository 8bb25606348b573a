#pragma once

#include "gradloom/dataset.h"
#include "gradloom/learning.h"
#include "gradloom/model.h"
#include "gradloom/options.h"

namespace gradloom {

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

struct Observer {
  std::function<void(const Progress&)> on_step;
  /// After each epoch, and after the last step.
  std::function<void(const Progress&, const Metrics&)> on_validation;
  /// If set, kernels are timed, and at the end this gets a table for people to read.
  std::function<void(const std::string&)> on_profile;
};

/// Updates the model's weights. `validation` may be empty. If it fails, the weights are unspecified.
void train(Model& model, const Dataset& data, const Dataset& validation, const TrainOptions& options,
           const Observer& observer = {});

}  // namespace gradloom
