// The inputs of an exported transformer that PyTorch would let its caller leave out.
#pragma once

#include "onnx/model.h"

namespace gradloom::onnx {

// Replaces each such input that is not `given` by nodes that compute its default from the shape of `input_ids`.
// Returns what each became, in words.
Names bind_default_inputs(Model& model, const std::set<std::string>& given);

}  // namespace gradloom::onnx
