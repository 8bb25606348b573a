// The whole training step as an ONNX model. docs/inspecting.md gives its inputs, outputs and metadata.
#pragma once

#include "step/stepper.h"

namespace gradloom {

// A step that has been compiled, and what it was made from.
struct PlannedStep {
  const Network& network;
  const Feed& feed;
  const LoadedBatch& loaded;  // the first batch
  Workspace& workspace;
};

onnx::Model emit_step(const PlannedStep& step, Stepper& stepper);

}  // namespace gradloom
