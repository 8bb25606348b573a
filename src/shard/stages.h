// Cutting a forward graph into the stages of a pipeline. A layer is all the nodes of one source, and is never cut, so
// that the graphs of other batch sizes and of evaluation are cut in the same places.
#pragma once

#include <map>

#include "ir/graph.h"

namespace gradloom {

// What an input of a forward graph is.
enum class InputKind : std::uint8_t { kBatch, kWeight, kOther };
using InputKinds = std::vector<InputKind>;

struct Layer {
  std::string source;
  int placement = 0;     // that the model gives it
  double time = 0;       // of its part of a step, as estimate_time counts
  double cut_bytes = 0;  // that pass from earlier layers to it and to later ones
};

// Those that work on activations, in order. What depends only on weights, or only on the batch, belongs to no stage,
// and is computed by each that reads it.
std::vector<Layer> find_layers(const Graph& forward, const InputKinds& inputs, int64_t micro_batches);

// For each stage but the first, the layer that begins it, such that the slowest stage is as fast as it can be. There
// must be as many layers as stages.
Ints balance_stages(const std::vector<Layer>& layers, int stages);

struct Staged {
  Graph graph;  // its nodes are in the order of their placements, which are stages
  // For each of its inputs, the original one and the stage that reads it. A weight that two stages read is two inputs,
  // so that each sums its own gradient.
  std::vector<std::pair<int, int>> inputs;
};

// A node whose source has no stage goes with its operands.
Staged place_in_stages(const Graph& forward, const InputKinds& inputs, const std::map<std::string, int>& stages);

}  // namespace gradloom
