#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace gradloom {

/// How a model is run.
struct RunOptions {
  /// 0 chooses. `run` and `gradients` then take the arrays whole. The others take the batch size that the model was
  /// exported with if that is fixed, and otherwise 32.
  std::int64_t batch_size = 0;
  std::uint64_t seed = 0;
  /// 0 is as many as the cores that the process may use.
  int threads = 0;
  std::vector<std::string> disabled_passes;
  /// If set, the IR is written to this folder after each pass.
  std::string dump_folder;
  /// Is told of each decision that is made for the caller.
  std::function<void(const std::string&)> notify;
};

/// One term of what is minimised.
struct Loss {
  /// cross-entropy, nll, mse, l1, huber, cosine, bce, model or dot.
  std::string kind;
  /// The tensor that it reads. By default the model's first output. Where that is a probability or a predicted
  /// label, cross-entropy, nll and bce read the logits behind it.
  std::string output;
  /// The array that it compares that with.
  std::string target = "target";
  double weight = 1;
  std::int64_t ignore_index = -100;
  /// By default the axis that the target lacks, and the last if several fit.
  std::optional<std::int64_t> class_axis;
};

/// The weighted sum of some losses.
struct Objective {
  std::vector<Loss> losses;
  /// If set, an ONNX file whose output is a further term. Its inputs are named after the model's tensors and the
  /// arrays.
  std::string loss_model;
};

/// Which form BatchNormalization or Dropout takes in training.
enum class LayerMode : std::uint8_t { kAsExported, kTraining, kInference };

/// What is differentiated. A pattern is a glob, and must match something.
struct Tuning {
  std::vector<std::string> freeze;
  /// If there are any, only the parameters that they match are trained.
  std::vector<std::string> trainable;
  /// Parameters that start afresh, drawn from the seed as PyTorch's layers draw them.
  std::vector<std::string> reinit;
  /// Trains as one the parameters that an exporter merged because they were equal, instead of splitting them again.
  bool keep_merged = false;
  /// Tensors that no gradient flows back through.
  std::vector<std::string> stop_gradient;
  LayerMode batch_norm = LayerMode::kAsExported;
  LayerMode dropout = LayerMode::kAsExported;
};

/// As in PyTorch, defaults included.
struct Optimizer {
  /// adamw, adam or sgd.
  std::string kind = "adamw";
  double learning_rate = 1e-3;
  /// constant, or linear or cosine, which fall to 0 over the run.
  std::string schedule = "constant";
  double momentum = 0;
  bool nesterov = false;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// By default 0.01 for adamw, and 0 for the others.
  std::optional<double> weight_decay;
  /// The greatest Euclidean norm of all the gradients together.
  std::optional<double> clip_norm;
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
};

}  // namespace gradloom
