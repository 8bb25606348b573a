#include "gradloom/model.h"

#include "base/tensor.h"
#include "data/images/description.h"
#include "files/model_access.h"
#include "gradloom/files.h"
#include "onnx/format/file.h"
#include "onnx/import/custom.h"

namespace gradloom {
namespace {

std::vector<Model::Port> declared(const std::vector<onnx::Port>& ports) {
  std::vector<Model::Port> list;
  list.reserve(ports.size());
  for (const onnx::Port& port : ports) list.push_back({port.name, port.dtype, port.shape});
  return list;
}

Arrays initializers_of(const onnx::Model& model) {
  Arrays shared;
  for (const auto& [name, initializer] : model.graph.initializers) shared[name] = initializer.value;
  return shared;
}

}  // namespace

const onnx::Model& ModelAccess::of(const Model& model) {
  require(model.model_ != nullptr, "the model has been moved from");
  return *model.model_;
}

Model ModelAccess::make(onnx::Model model) { return Model(std::make_unique<onnx::Model>(std::move(model))); }

Model::Model(std::unique_ptr<onnx::Model> model) : model_(std::move(model)) {}
Model::Model(const std::string& path) : Model(ModelAccess::make(onnx::read_model(path))) {}
Model::Model(std::span<const std::byte> bytes) : Model(ModelAccess::make(onnx::read_model(bytes))) {}
Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;
Model::~Model() = default;

Model Model::clone() const {
  onnx::Model copy = ModelAccess::of(*this);
  onnx::unshare(copy);
  copy.adapter = cloned(copy.adapter);
  return ModelAccess::make(std::move(copy));
}

std::vector<Model::Port> Model::inputs() const { return declared(ModelAccess::of(*this).graph.inputs); }
std::vector<Model::Port> Model::outputs() const { return declared(ModelAccess::of(*this).graph.outputs); }
std::map<std::string, std::string> Model::metadata() const { return ModelAccess::of(*this).metadata; }
Arrays Model::weights() const { return cloned(initializers_of(ModelAccess::of(*this))); }
void Model::set_weights(const Arrays& weights) { overwrite(initializers_of(ModelAccess::of(*this)), weights); }
void Model::define(CustomOperator op) { onnx::define_operator(ModelAccess::of(*this), std::move(op)); }
const Arrays& Model::adapter() const { return ModelAccess::of(*this).adapter; }

std::vector<std::string> Model::files() const {
  const onnx::Model& model = ModelAccess::of(*this);
  std::vector<std::string> files = onnx::files_of(model);
  if (const std::optional<std::string> config = data::find_preprocessor_config(model.path)) files.push_back(*config);
  return files;
}

void Model::save(const std::string& path, const std::function<void(const std::string&)>& notify) const {
  Files().reads(*this).writes("the model", path).check();
  onnx::write_model(ModelAccess::of(*this), path, notify);
}

std::vector<std::byte> Model::to_bytes() const { return onnx::serialize_model(ModelAccess::of(*this)); }

}  // namespace gradloom
