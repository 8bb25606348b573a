// What writing a gradient and writing a whole step as ONNX models have in common.
#pragma once

#include "network/network.h"

namespace gradloom {

// Whether a weight may be written as an initializer. Initializers train when the model is read again, which must not
// happen to a running statistic, or to a weight that a shape was computed from. `specialized` is as in Forward.
bool stays_a_weight(const Weight& weight, const onnx::Names& specialized);

// Makes a run of the `outputs` fail unless each array that the graph was specialised on has the batch's contents.
// `arrays` are for the network's ports.
void require_specialized(const Network& network, const onnx::Names& specialized, const LoadedBatch& loaded,
                         const Values& arrays, Values& outputs);

// The arrays whose labels the feed has replaced by their classes' positions.
onnx::Names renumbered_arrays(const Network& network, const Feed& feed, const Dataset& data);

}  // namespace gradloom
