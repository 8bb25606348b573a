#pragma once

#include "ir/graph.h"

namespace gradloom::onnx {

// The same function, with the same derivatives, from the operators and element types that ONNX has too.
Graph lower_for_emission(const Graph& graph);

}  // namespace gradloom::onnx
