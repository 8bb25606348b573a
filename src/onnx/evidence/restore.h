// Undoes what exporters do to parameters, so that each is one initializer of the top-level graph.
#pragma once

#include "gradloom/learning.h"
#include "onnx/evidence/inquiry.h"

namespace gradloom::onnx {

// In a node's metadata: the tensor whose node in the file it helps to replace.
constexpr const char* kReplacesKey = "gradloom.replaces";

// The weights in a checkpoint that records no answers. They show what its run took to be a parameter, and to be tied.
using Precedent = std::optional<std::set<std::string>>;

// The result computes what `model` does, but for the user's ties, and write_model can write it.
Model restore_parameters(Model model, const Tuning& tuning, Inquiry& inquiry, const Precedent& precedent = {});

// The one step of that which evaluation needs too: a dropout mask that is spelled out becomes a Dropout node. A mask
// that nothing rescales may be noise that the model always draws; `mode` says which, or with kAuto the user is asked.
void restore_dropouts(Model& model, Inquiry& inquiry, LayerMode mode = LayerMode::kAsExported);

// What a Constant node of a local function is called once it is an initializer.
inline std::string lifted_name(const std::string& function_key, const std::string& constant) {
  return function_key + constant;
}

// The current value of a tensor that `graph` stored before its model was restored. None if there is no such tensor.
std::optional<Tensor> stored_value(const Model& model, const GraphDef& graph, const std::string& name);

}  // namespace gradloom::onnx
