// The public functions that read and write files.
#include "gradloom/files.h"

#include <filesystem>

#include "base/atomic_file.h"
#include "data/array_file.h"
#include "data/text.h"
#include "onnx/file.h"

namespace gradloom {

// Protobuf has no signature, so this one format is told by its extension.
Tensor read_array(const std::string& path) {
  return data::extension_of(path) == ".pb" ? onnx::read_tensor(path) : data::read_array(path);
}

Arrays read_arrays(const std::string& path, const data::OnSkip& on_skip) { return data::read_arrays(path, on_skip); }
void write_arrays(const std::string& path, const Arrays& arrays) { data::write_arrays(path, arrays); }

void check_output(const std::string& path, const std::vector<std::string>& inputs) {
  for (const std::string& input : inputs) {
    std::error_code error;
    check(!std::filesystem::equivalent(path, input, error), "cannot write {}: it is the input {}; choose another name",
          path, input);
  }
  check_writable(path);
}

}  // namespace gradloom
