// The public functions that read and write files.
#include "gradloom/files.h"

#include <filesystem>

#include "base/atomic_file.h"
#include "data/array_file.h"
#include "data/text.h"
#include "gradloom/model.h"
#include "onnx/file.h"

namespace gradloom {

Model::Model(const std::string& path) : model_(std::make_unique<onnx::Model>(onnx::read_model(path))) {}
Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;
Model::~Model() = default;

std::vector<std::string> Model::files() const { return chain(onnx::Names{model_->path}, model_->data_files); }

const Arrays& Model::adapter() const { return model_->adapter; }

void Model::save(const std::string& path) const {
  check_output(path, files());
  onnx::write_model(*model_, path);
}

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
