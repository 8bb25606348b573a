// What a model does with a NaN in its data, which may stand for a missing value.
#pragma once

#include "onnx/format/model.h"

namespace gradloom::onnx {

// Whether the graph tests this input for NaN, and replaces or leaves out what it finds before that can reach `wanted`
// or the gradient of a tensor that is `trained`. Where it fills in some of the input's columns, it is trusted that
// the others have no gaps.
bool handles_missing(const GraphDef& graph, const std::string& input, const Names& wanted, const Names& trained);

}  // namespace gradloom::onnx
