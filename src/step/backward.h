#pragma once

#include "network/network.h"

namespace gradloom {

struct Differentiated {
  Values outputs;  // the forward graph's
  Value loss;      // an f64 scalar
  // By the name of the weight or the array. One that no gradient reaches is left out.
  std::map<std::string, Value> gradients;
  Values by_argument;  // of the forward graph. In a pipeline, each stage has its own term of a gradient
};

// Adds the forward and backward passes to a step. Each loss is divided by its own count, unless `counts` are given:
// those of a whole batch that this is a part of. With a `scale`, the gradients are that many times too large, and the
// loss is not.
Differentiated differentiate(Builder& builder, const Forward& forward, const onnx::Names& wrt,
                             const Values& counts = {}, Value scale = {});

onnx::Names trainable_names(const Network& network);
// Tells the user of the tensors that no gradient reaches.
void report_unreached(const Network& network, const onnx::Names& wrt, const Differentiated& step);

}  // namespace gradloom
