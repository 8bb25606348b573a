// IR to ONNX. The model computes what the graph does, and the importer differentiates it as autodiff does the graph.
#pragma once

#include "ir/graph.h"
#include "onnx/model.h"

namespace gradloom::onnx {

// The first in which the trigonometric and window operators take bf16, and the IR version that goes with it.
constexpr int64_t kEmittedOpset = 22;
constexpr int64_t kEmittedIrVersion = 10;

constexpr const char* kEmittedProducer = "gradloom";
// In the model's metadata. The version changes when the meaning of gradloom's metadata does.
constexpr const char* kFormatKey = "gradloom.format";
constexpr const char* kFormatVersion = "1";
// In each node's metadata: "forward", "loss", "backward" and so on.
constexpr const char* kRoleKey = "gradloom.role";

// The inputs keep their names. Those named in `weights` become initializers, if they are used, and nothing else does:
// a constant is a Constant node. Fails, naming the node, on what ONNX cannot express.
GraphDef emit_graph(const Graph& graph, const Names& outputs, const std::map<std::string, Tensor>& weights = {});

// An emitted graph as a model for write_model.
Model emit_model(GraphDef graph);

}  // namespace gradloom::onnx
