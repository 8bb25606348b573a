#include "onnx/restore.h"

namespace gradloom::onnx {

Model restore_parameters(Model model, bool /*split_merged*/,
                         const std::function<void(const std::string&)>& /*notify*/) {
  return model;
}

}  // namespace gradloom::onnx
