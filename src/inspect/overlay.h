// One graph that holds both the training form and the inference form of a model.
#pragma once

#include "ir/graph.h"

namespace gradloom {

// The two graphs have the same inputs, and the first output of each is its loss. The result has one more input, a
// bool, and gives the loss, the other outputs of `training`, then those of `inference`. Where the bool is true the
// loss and the outputs of `training` are that graph's, and where it is false likewise for `inference`.
//
// The forms share every node that they can. Where they differ, such as after a dropout or a rounding to 16 bits, a
// select on the bool joins them again.
Graph overlay(const Graph& training, const Graph& inference);

}  // namespace gradloom
