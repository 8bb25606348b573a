#pragma once

#include <utility>

#include "gradloom/model.h"
#include "onnx/format/model.h"

namespace gradloom {

// The library's way into the public class.
struct ModelAccess {
  static const onnx::Model& of(const Model& model);
  static onnx::Model& of(Model& model) { return const_cast<onnx::Model&>(of(std::as_const(model))); }
  static Model make(onnx::Model model);
};

}  // namespace gradloom
