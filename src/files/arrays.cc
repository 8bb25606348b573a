// The public functions that read and write files.
#include "base/os/atomic_file.h"
#include "data/array_file.h"
#include "data/text.h"
#include "gradloom/files.h"
#include "onnx/format/file.h"

namespace gradloom {

// Protobuf has no signature, so this one format is told by its extension.
Tensor read_array(const std::string& path) {
  return data::extension_of(path) == ".pb" ? onnx::read_tensor(path) : data::read_array(path);
}

Arrays read_arrays(const std::string& path, const data::OnSkip& on_skip) { return data::read_arrays(path, on_skip); }
void write_arrays(const std::string& path, const Arrays& arrays) { data::write_arrays(path, arrays); }

void write_file(const std::string& path, const std::string& bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace gradloom
