#pragma once

#include "network/network.h"

namespace gradloom {

// A step that has been compiled, and what it was made from.
struct PlannedStep {
  const Network& network;
  const Feed& feed;
  const LoadedBatch& loaded;  // the first batch
  Workspace& workspace;
};

struct InferenceForm {
  Graph graph;                 // gives the loss, then the outputs
  onnx::Names outputs;         // the model's, less any that the batch cannot give
  onnx::Names specialized;     // as in Forward
  std::vector<StateKey> keys;  // of the graph's inputs after the batch's
};

// The model in inference form and in fp32. Its graph takes the batch and this state first.
InferenceForm trace_inference_form(const PlannedStep& step, const std::vector<StateKey>& keys);

}  // namespace gradloom
