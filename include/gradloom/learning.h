/// What is learnt, and how.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gradloom/tensor.h"

namespace gradloom {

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
  double label_smoothing = 0;
  /// None, or one for each class.
  std::vector<double> class_weights;
};

/// The weighted sum of some losses.
struct Objective {
  std::vector<Loss> losses;
  /// If set, an ONNX file whose output is a further term. Its inputs are named after the model's tensors and the
  /// arrays.
  std::string loss_model;
  std::int64_t top_k = 5;
};

/// Which form BatchNormalization or Dropout takes in training.
enum class LayerMode : std::uint8_t { kAsExported, kTraining, kInference };

/// Low-rank adaptation: a weight W is frozen, and W + (alpha / rank) B A is used in its place.
struct Lora {
  /// 0 is none.
  std::int64_t rank = 0;
  /// By default the rank.
  std::optional<double> alpha;
  /// Patterns for the weights. By default those of all matrix products and convolutions.
  std::vector<std::string> targets;
  /// If not empty, factors to start from, as `Model::adapter` gave them.
  Arrays adapter;
};

/// What is differentiated. A pattern is a glob, and must match something.
struct Tuning {
  std::vector<std::string> freeze;
  /// If there are any, only the parameters that they match are trained.
  std::vector<std::string> trainable;
  /// Parameters that start afresh, drawn from the seed as PyTorch's layers draw them.
  std::vector<std::string> reinit;
  /// Replaces the last layer of a classifier by a fresh one of this many classes. 0 takes their number from the data.
  std::optional<std::int64_t> new_head;
  Lora lora;
  /// Trains as one the parameters that an exporter merged because they were equal, instead of splitting them again.
  bool keep_merged = false;
  /// Tensors that no gradient flows back through.
  std::vector<std::string> stop_gradient;
  LayerMode batch_norm = LayerMode::kAsExported;
  LayerMode dropout = LayerMode::kAsExported;
};

/// Other settings for the parameters that a pattern matches. Where several groups set one, the last holds.
struct ParameterGroup {
  std::string pattern;
  std::optional<double> learning_rate;
  std::optional<double> weight_decay;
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
  std::vector<ParameterGroup> groups;
  /// If set, an exponential moving average of the weights is kept, and is what is validated and written.
  std::optional<double> average_decay;
};

struct Metrics {
  double loss = 0;
  /// From 0 to 1, for the first loss that has classes.
  std::optional<double> accuracy;
  /// How often the label is among the `top_k` highest scores, if there are more classes than that.
  std::optional<double> top_k_accuracy;
  /// For cross-entropy or nll over sequences of labels.
  std::optional<double> perplexity;
};

}  // namespace gradloom
