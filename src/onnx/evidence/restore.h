// Undoes what exporters do to parameters, so that each is one initializer of the top-level graph.
#pragma once

#include "gradloom/learning.h"
#include "onnx/evidence/inquiry.h"
#include "onnx/format/stored_value.h"

namespace gradloom::onnx {

// The weights in a checkpoint that records no answers. They show what its run took to be a parameter, and to be tied.
using Precedent = std::optional<std::set<std::string>>;

// The result computes what `model` does, but for the user's ties, and write_model can write it.
Model restore_parameters(Model model, const Tuning& tuning, Inquiry& inquiry, const Precedent& precedent = {});

// The one step of restoring that evaluation needs too: a dropout mask that is spelled out becomes a Dropout node. A
// mask that nothing rescales may be noise that the model always draws; `mode` says which, or with kAuto the user is
// asked.
void restore_dropouts(Model& model, Inquiry& inquiry, LayerMode mode = LayerMode::kAsExported);

}  // namespace gradloom::onnx
