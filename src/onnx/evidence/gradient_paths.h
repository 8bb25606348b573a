// What the source did in training alone, and an exported file only has a trace of.
#pragma once

#include "onnx/evidence/inquiry.h"

namespace gradloom::onnx {

// Edits a model that will not be written, so that its gradients are the source's: an embedding's padding row and the
// bias that an exporter added to a recurrent layer get none. Returns the tensors that were detached. `stopped` are
// those that the user names.
Names restore_gradient_paths(Model& model, const Names& stopped, Inquiry& inquiry);

// Puts back the dropout in attention and between recurrent layers, whose ratio PyTorch's exporter records.
void restore_recorded_dropouts(Model& model);

}  // namespace gradloom::onnx
