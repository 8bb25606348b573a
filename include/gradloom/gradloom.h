/// gradloom's public interface. Every failure is an Error. In `data`, a name is an input of the model or a loss's
/// target, and axis 0 counts the samples.
#pragma once

#include "gradloom/error.h"
#include "gradloom/files.h"
#include "gradloom/model.h"
#include "gradloom/options.h"
#include "gradloom/tensor.h"

namespace gradloom {

/// Such as "0.1.0".
const char* version();

/// Runs the model as ONNX defines it, and gives every output under its own name.
Arrays run(const Model& model, const Arrays& data, const RunOptions& options = {});

struct Metrics {
  double loss = 0;
  /// From 0 to 1, for the first loss that has classes.
  std::optional<double> accuracy;
};

/// With BatchNormalization and Dropout in inference form.
Metrics evaluate(const Model& model, const Arrays& data, const Objective& objective, const RunOptions& options = {});

struct GradientOptions {
  RunOptions run;
  Objective objective;
  Tuning tuning;
  /// Patterns for the parameters and inputs to differentiate by. By default, the trainable parameters.
  std::vector<std::string> wrt;
};

/// The gradients of the first batch as training would compute them, each under its tensor's name.
Arrays gradients(const Model& model, const Arrays& data, const GradientOptions& options);

/// Writes a standard ONNX model that computes those gradients, from a batch of the same shapes. Its outputs are
/// `<name>_grad` for each tensor, then `loss`. The file appears whole or not at all.
void write_gradient_model(const std::string& path, const Model& model, const Arrays& data,
                          const GradientOptions& options);

struct Progress {
  std::int64_t step = 0;  ///< counts from 1
  std::int64_t steps = 0;
  std::int64_t steps_per_epoch = 0;
  std::int64_t samples = 0;  ///< in this step's batch
  double loss = 0;           ///< of that batch, before the update
  double learning_rate = 0;
  double seconds = 0;  ///< since the step before ended
};

struct Observer {
  std::function<void(const Progress&)> on_step;
  /// After each epoch, and after the last step.
  std::function<void(const Progress&, const Metrics&)> on_validation;
  /// If set, kernels are timed, and at the end this gets a table for people to read.
  std::function<void(const std::string&)> on_profile;
};

/// Updates the model's weights. `validation` may be empty. If it fails, the weights are unspecified.
void train(Model& model, const Arrays& data, const Arrays& validation, const TrainOptions& options,
           const Observer& observer = {});

struct TrainingPlan {
  struct Parameter {
    std::string name;
    Shape shape;
    bool trainable = false;
    std::string reason;
  };
  /// In bytes. The data, and constants that compiling derives, are not counted.
  struct Memory {
    std::int64_t total = 0;
    std::int64_t weights = 0;
    std::int64_t optimizer = 0;  ///< with the gradients that are summed over micro-batches
    std::int64_t arena = 0;      ///< for all that lives within a step
    std::int64_t arena_lower_bound = 0;
  };

  std::vector<Parameter> parameters;
  /// All that keeps the model from training. If there is any, the fields below are unspecified.
  std::vector<std::string> blockers;
  Memory memory;
  std::int64_t batch_size = 0;
  double flops = 0;  ///< in the matrix products, convolutions and attention of one batch's step
};

/// Compiles what `train` would run, without running it or allocating its memory. Without data it assumes the shapes
/// that the model declares, and without a loss the mean of an output.
TrainingPlan plan(const Model& model, const Arrays& data, const Arrays& validation, const TrainOptions& options);

/// Runs the named passes, in order, on a graph in the IR's text form.
std::string run_passes(const std::string& text, const std::vector<std::string>& passes);

}  // namespace gradloom
