// The public functions that write what inspecting finds.
#include "onnx/extract.h"

#include "base/atomic_file.h"
#include "gradloom/gradloom.h"
#include "onnx/file.h"
#include "session/model_access.h"

namespace gradloom {

void write_forward_model(const std::string& path, const Model& step, const ExtractOptions& options) {
  check_output(path, step.files());
  const onnx::Model& file = ModelAccess::of(step);
  const onnx::Model forward =
      with_context(file.label(), [&] { return onnx::extract_forward(file, options.keep_loss, options.warn); });
  onnx::write_model(forward, path);
}

void write_file(const std::string& path, const std::string& bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace gradloom
