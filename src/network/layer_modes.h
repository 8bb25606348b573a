// Which form each BatchNormalization and Dropout takes in training.
#pragma once

#include "gradloom/plan.h"
#include "network/weights.h"

namespace gradloom {

struct LayerModes {
  // The running means of the layers that --batch-norm auto puts in training form.
  std::set<std::string> trained_means;
  LayerMode dropout = LayerMode::kInference;  // never kAuto
  TrainingPlan::Modes batch_norms;
  TrainingPlan::Modes dropouts;
};

LayerModes choose_layer_modes(const onnx::Model& model, const std::vector<Weight>& weights, const Tuning& tuning,
                              onnx::Inquiry& inquiry);

// A sentence on each kind of layer that the model has.
onnx::Names describe(const LayerModes& modes);

// What the user should know of the nodes that `outputs` need and that draw random numbers in any form.
onnx::Names notes_on_randomness(const onnx::Model& model, const onnx::Names& outputs);

}  // namespace gradloom
