// The whole training step as an ONNX model. docs/inspecting.md gives its inputs, outputs and metadata.
#pragma once

#include "train/setup.h"

namespace gradloom {

void write_step(const std::string& path, const Dataset& data, const Network& network, const Feed& feed,
                TrainingSetup& training, Workspace& workspace);

}  // namespace gradloom
