/// Looking into a training step, and taking it apart.
#pragma once

#include "gradloom/question.h"
#include "gradloom/train.h"

namespace gradloom {

struct TrainingPlan {
  struct Parameter {
    std::string name;
    Shape shape;
    bool trainable = false;
    std::string reason;
    std::optional<std::int64_t> split_axis;  ///< along which the tensor ranks split it
    std::vector<int> stages;                 ///< of a pipeline, that hold it
    std::vector<std::string> aliases;        ///< what the file or the source called it, or a copy of it
  };
  /// How many layers of a kind run in each form.
  struct Modes {
    std::int64_t training = 0;
    std::int64_t inference = 0;
  };
  /// In bytes. The data, and constants that compiling derives, are not counted.
  struct Memory {
    std::int64_t total = 0;
    std::int64_t weights = 0;
    std::int64_t optimizer = 0;  ///< with the gradients that are summed over micro-batches
    std::int64_t arena = 0;      ///< for all that lives within a step
    std::int64_t arena_lower_bound = 0;
    std::optional<std::int64_t> budget;
  };
  struct Kernel {
    std::string op;
    std::string layer;  ///< the model's node or parameter that it works for, if there is one
    std::string role;   ///< forward, loss, backward, recompute, optimize, schedule or communicate
    double flops = 0;
    double bytes = 0;           ///< that it reads and writes
    std::int64_t launches = 0;  ///< of kernels and library calls; 0 if it runs within the one before
    std::string types;          ///< of its operands and results
    std::string slow_path;      ///< if it is not a tuned kernel, what it is instead
  };
  /// A part of the arena.
  struct Buffer {
    std::int64_t bytes = 0;
    std::string type;       ///< such as "f32[32,10]"; empty for a kernel's scratch
    std::size_t first = 0;  ///< the kernel that makes it
    std::size_t last = 0;   ///< the last that uses it
    bool is_saved = false;  ///< by the forward pass, for the backward pass
  };

  /// Of a parallel run, from a simulation.
  struct Forecast {
    struct Rank {
      int data = 0;  ///< its place along each axis of the layout
      int tensor = 0;
      int stage = 0;
      Memory memory;                ///< the arena is that of the stage's largest rank
      std::int64_t sent_bytes = 0;  ///< in a step, by that rank
    };
    struct Stage {
      std::string first_layer;
      /// The micro-batches whose activations it holds, the least that would do, and the most that would be of use.
      std::int64_t in_flight = 0;
      std::int64_t least_in_flight = 0;
      std::int64_t greatest_in_flight = 0;
    };
    /// In seconds from the start of the step.
    struct Span {
      int stage = 0;
      std::string work;  ///< forward, backward, weight gradients, update or transfer; without a pipeline, step
      std::int64_t micro_batch = 0;
      double start = 0;
      double end = 0;
    };

    std::vector<Rank> ranks;
    std::vector<Stage> stages;  ///< if there is a pipeline
    /// These three are for CPUs like this one. The timeline is empty for a GPU.
    std::vector<Span> timeline;
    double seconds = 0;
    double bubble = 0;  ///< the share of that time for which ranks are idle
  };

  std::vector<Parameter> parameters;
  /// What `train` would ask. Meanwhile the plan is for one possible answer to each.
  std::vector<Question> questions;
  Modes batch_norm;
  Modes dropout;
  /// All that keeps the model from training. If there is any, the fields below are unspecified.
  std::vector<std::string> blockers;
  Memory memory;  ///< of the largest rank, as the kernels and the buffers are
  std::int64_t batch_size = 0;
  std::int64_t micro_batches = 1;
  /// Whether BatchNormalization takes its statistics from the samples, which are then those of a micro-batch.
  bool uses_batch_statistics = false;
  Precision precision = Precision::kFp32;
  /// Of products. It is fp32 where the hardware lacks the precision's own, and 16 bits are then only stored.
  Precision arithmetic = Precision::kFp32;
  double flops = 0;  ///< in the matrix products, convolutions and attention of one batch's step
  /// Those of one batch, or of its largest micro-batch, in the order in which they run.
  std::vector<Kernel> kernels;
  /// What those kernels use, the largest first.
  std::vector<Buffer> buffers;
  std::optional<Forecast> forecast;
};

/// Compiles what `train` would run, without running it or allocating its memory. Without data it assumes the shapes
/// that the model declares, and without a loss the mean of an output.
///
/// If `emit` is set and nothing blocks training, writes the whole step to that file as a standard ONNX model, whole or
/// not at all. docs/inspecting.md gives its inputs and outputs.
GRADLOOM_API TrainingPlan plan(const Model& model, const Dataset& data, const Dataset& validation,
                               const TrainOptions& options, const std::string& emit = "");

/// As `gradloom plan` prints it, without and with --json.
GRADLOOM_API std::string to_text(const TrainingPlan& plan);
GRADLOOM_API std::string to_json(const TrainingPlan& plan);
/// One page that needs no other file, and runs no script.
GRADLOOM_API std::string to_html(const TrainingPlan& plan, const std::string& title);

struct SavedStep {
  std::int64_t memory = 0;  ///< the bytes that the small runtime needs for it, with `run.threads` threads
  std::vector<std::int64_t> batch_sizes;
};

/// Writes the training step, the evaluation and the prediction as one file for the small runtime of gradloom/runtime.h,
/// whole or not at all. It trains on batches of `run.batch_size`, of `more_batch_sizes`, and of the size of the data's
/// last batch. The data shows the shapes, the classes and the preprocessing, and is not saved. It may be empty.
GRADLOOM_API SavedStep compile_step(const std::string& path, const Model& model, const Dataset& data,
                                    const TrainOptions& options,
                                    const std::vector<std::int64_t>& more_batch_sizes = {});

struct ExtractOptions {
  /// Keeps the loss as an output, and its targets as inputs.
  bool keep_loss = false;
  /// Is told of nodes that are kept although they have no role.
  std::function<void(const std::string&)> warn;
};

/// Writes the forward part of a step that `plan` emitted, in inference form. The file appears whole or not at all.
GRADLOOM_API void write_forward_model(const std::string& path, const Model& step, const ExtractOptions& options = {});

}  // namespace gradloom
