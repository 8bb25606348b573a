#pragma once

#include "gradloom/options.h"
#include "onnx/model.h"

namespace gradloom {

// What the user should know of the form that BatchNormalization and Dropout take in training.
onnx::Names notes_on_forms(const onnx::Model& model, const Tuning& tuning);
// Whether some BatchNormalization takes its statistics from the batch.
bool uses_batch_statistics(const onnx::Model& model, const Tuning& tuning);

}  // namespace gradloom
