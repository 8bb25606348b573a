// The public function that writes the forward part of a step.
#include "onnx/emit/extract.h"

#include "files/model_access.h"
#include "gradloom/gradloom.h"
#include "onnx/format/file.h"

namespace gradloom {

void write_forward_model(const std::string& path, const Model& step, const ExtractOptions& options) {
  Files().reads(step).writes("the forward model", path).check();
  const onnx::Model& file = ModelAccess::of(step);
  const onnx::Model forward =
      with_context(file.label(), [&] { return onnx::extract_forward(file, options.keep_loss, options.warn); });
  onnx::write_model(forward, path, options.warn);
}

}  // namespace gradloom
