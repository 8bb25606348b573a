#pragma once

#include "gradloom/learning.h"
#include "onnx/model.h"

namespace gradloom {

// What the user should know of the form that BatchNormalization and Dropout take in training.
onnx::Names notes_on_forms(const onnx::Model& model, const Tuning& tuning);
// What the user should know of the nodes that `outputs` need and that draw random numbers in any form.
onnx::Names notes_on_randomness(const onnx::Model& model, const onnx::Names& outputs);
// Whether some BatchNormalization takes its statistics from the batch.
bool uses_batch_statistics(const onnx::Model& model, const Tuning& tuning);

}  // namespace gradloom
