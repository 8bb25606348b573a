// A classifier's last layer.
#pragma once

#include "onnx/format/model.h"

namespace gradloom::onnx {

// Whether a node may stand between the last layer and an output: it works for any number of classes.
bool may_follow_head(const NodeDef& node);

// Gives the last layer before the tensor `output` this many classes, and fresh parameters, whose names it returns.
// Fails, naming the node, if there is no such layer or if what follows it needs the old classes.
Names replace_head(Model& model, const std::string& output, int64_t classes, std::uint64_t seed);

}  // namespace gradloom::onnx
