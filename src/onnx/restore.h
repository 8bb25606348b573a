// Undoes what exporters do to parameters, so that each is one initializer of the top-level graph.
#pragma once

#include <functional>

#include "onnx/model.h"

namespace gradloom::onnx {

// The result computes what `model` does, and write_model can write it. Restoring it again changes nothing.
// `notify` gets one short message for each kind of decision.
Model restore_parameters(Model model, bool split_merged, const std::function<void(const std::string&)>& notify);

// The one step of that which evaluation needs too: a dropout mask that is spelled out becomes a Dropout node. Returns
// the masks' names.
Names restore_dropouts(Model& model);

// The current value of a tensor that `graph` stored before its model was restored. None if there is no such tensor.
std::optional<Tensor> stored_value(const Model& model, const GraphDef& graph, const std::string& name);

}  // namespace gradloom::onnx
