/// What is learnt, and how.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gradloom/tensor.h"

namespace gradloom {

class Model;

/// One term of what is minimised.
struct Loss {
  /// cross-entropy, nll, mse, l1, huber, cosine, bce, dice, model, dot, dpo or contrastive.
  std::string kind;
  /// The tensor that it reads. By default the model's first output. Where that is a probability or a predicted
  /// label, cross-entropy, nll and bce read the logits behind it.
  std::string output;
  /// The array that it compares that with.
  std::string target = "target";
  double weight = 1;
  std::int64_t ignore_index = -100;
  /// By default the axis that the target lacks, or else the one that the graph shows.
  std::optional<std::int64_t> class_axis;
  /// For cross-entropy: the share of each label that is spread evenly over all the classes.
  double label_smoothing = 0;
  /// For cross-entropy and nll: none, or one for each class.
  std::vector<double> class_weights;
  /// Whether the tensor holds probabilities and not logits. By default the graph shows that.
  std::optional<bool> reads_probabilities;
  /// The array that is 0 at the positions which do not count, or "none". By default the model's own padding mask.
  std::string padding_mask;
  /// Whether each position is to predict the next one's label. By default it is, if the labels repeat the input of a
  /// causal model.
  std::optional<bool> shift_labels;
  /// For dpo: the factor on the gain in log-probability over the reference. By default 0.1.
  std::optional<double> beta;
  /// For contrastive: the factor on the cosines. By default 20.
  std::optional<double> scale;
};

/// The weighted sum of some losses.
struct Objective {
  std::vector<Loss> losses;
  /// If set, a model whose output is a further term. Its inputs are named after the model's tensors and the
  /// arrays.
  std::shared_ptr<const Model> loss_model;
  /// For `Metrics::top_k_accuracy`.
  std::int64_t top_k = 5;
};

/// Which form BatchNormalization or Dropout takes in training. With kAuto, Dropout is on, and a BatchNormalization uses
/// the batch's statistics if its scale trains. One with no scale does if its bias or the layer before it trains.
enum class LayerMode : std::uint8_t { kAsExported, kTraining, kInference, kAuto };

/// Low-rank adaptation: a weight W is frozen, and W + (alpha / rank) B A is used in its place.
struct Lora {
  /// 0 is none, or that of `adapter`.
  std::int64_t rank = 0;
  /// By default the rank.
  std::optional<double> alpha;
  /// Patterns for the weights. By default those of all matrix products and convolutions, but for the model's last
  /// layer and for embeddings.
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
  LayerMode batch_norm = LayerMode::kAuto;
  LayerMode dropout = LayerMode::kAuto;
  /// Tensors that train too, although they are frozen in the file, taken for constants, or in doubt.
  std::vector<std::string> unfreeze;
  /// Each pair is one weight, which starts with the first's values.
  std::vector<std::pair<std::string, std::string>> tie;
  /// Tensors that become a weight for each of their uses.
  std::vector<std::string> untie;
};

/// Other settings for the parameters that a pattern matches. Where several groups set one, the last holds.
struct ParameterGroup {
  std::string pattern;
  std::optional<double> learning_rate;
  std::optional<double> weight_decay;
};

/// As in PyTorch. What is not set has PyTorch's default for that kind, and what a kind does not have must not be set.
struct Optimizer {
  /// adamw, adam, sgd, rmsprop, adagrad, lamb or muon.
  std::string kind = "adamw";
  double learning_rate = 1e-3;
  /// constant; linear or cosine, which fall to 0 over the run; or step.
  std::string schedule = "constant";
  /// The rate rises from 0 over this many steps, and the schedule spans the rest.
  std::int64_t warmup = 0;
  /// The step schedule multiplies the rate by `gamma` (0.1) every `step_size` steps (a third of its span).
  std::optional<std::int64_t> step_size;
  std::optional<double> gamma;
  std::optional<double> momentum;
  std::optional<bool> nesterov;
  std::optional<double> beta1;
  std::optional<double> beta2;
  /// How much of its mean square rmsprop keeps at each step.
  std::optional<double> alpha;
  /// Whether rmsprop divides by the gradient's deviation, instead of its root mean square.
  bool centered = false;
  std::optional<double> epsilon;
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
  /// For cross-entropy or nll over sequences of labels. Smoothing and class weights do not change it.
  std::optional<double> perplexity;
  /// For labels that have spatial axes: each class's intersection over union in all the data, averaged over the classes
  /// that are labelled or predicted anywhere.
  std::optional<double> mean_iou;
};

}  // namespace gradloom
