// What computing gradients and writing them as a model have in common.
#pragma once

#include "gradloom/gradloom.h"
#include "network/network.h"

namespace gradloom {

struct GradientStep {
  Workspace& workspace;
  const Network& network;
  const Feed& feed;
  const LoadedBatch& loaded;  // the first batch
  const onnx::Names& wrt;
  Program::Build build;            // gives a gradient for each of those, then the loss
  const onnx::Names& specialized;  // as in Forward, once the step is built
};

void with_gradient_step(const Model& model, const Dataset& data, const GradientOptions& options,
                        const std::function<void(const GradientStep&)>& use);

}  // namespace gradloom
