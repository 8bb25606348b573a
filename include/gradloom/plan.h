#pragma once

#include "gradloom/train.h"

namespace gradloom {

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
TrainingPlan plan(const Model& model, const Dataset& data, const Dataset& validation, const TrainOptions& options);

}  // namespace gradloom
