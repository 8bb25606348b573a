// IR to ONNX. The model computes what the graph does, and the importer differentiates it as autodiff does the graph.
#pragma once

#include "ir/text.h"
#include "onnx/format/file.h"

namespace gradloom::onnx {

inline std::string role_name(Role role) { return std::string(kRoleNames[static_cast<size_t>(role)]); }

// The inputs keep their names. Those named in `weights` become initializers, if they are used, and nothing else does:
// a constant is a Constant node. Fails, naming the node, on what ONNX cannot express.
GraphDef emit_graph(const Graph& graph, const Names& outputs, const std::map<std::string, Tensor>& weights = {});

}  // namespace gradloom::onnx
