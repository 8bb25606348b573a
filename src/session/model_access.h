#pragma once

#include "gradloom/model.h"
#include "onnx/model.h"

namespace gradloom {

// The library's way into the public class.
struct ModelAccess {
  static onnx::Model& of(Model& model) { return *model.model_; }
  static const onnx::Model& of(const Model& model) { return *model.model_; }
};

}  // namespace gradloom
