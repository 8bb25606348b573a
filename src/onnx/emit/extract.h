// The forward part of an emitted training step, found by its nodes' roles.
#pragma once

#include <functional>

#include "onnx/format/model.h"

namespace gradloom::onnx {

// A model for write_model, in inference form. `warn` is told of the nodes that it keeps although they have no role.
Model extract_forward(const Model& step, bool keeps_loss, const std::function<void(const std::string&)>& warn);

}  // namespace gradloom::onnx
