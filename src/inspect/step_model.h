// The whole training step as an ONNX model. docs/inspecting.md gives its inputs, outputs and metadata.
#pragma once

#include "inspect/inference_form.h"
#include "step/stepper.h"

namespace gradloom {

onnx::Model emit_step(const PlannedStep& step, Stepper& stepper);

}  // namespace gradloom
