// What PyTorch's exporters record about the module that a file came from.
#pragma once

#include "onnx/uses.h"

namespace gradloom::onnx {

// What a tensor was in the module.
struct Provenance {
  enum class Kind : std::uint8_t { kUnknown, kParameter, kBuffer, kConstant };

  Kind kind = Kind::kUnknown;
  // A parameter's or a buffer's own. For an unknown one, whatever tells it from others.
  std::string name;

  bool operator==(const Provenance& other) const = default;
};

class PyTorchRecord {
 public:
  explicit PyTorchRecord(const Model& model);

  // The older exporter: it keeps literals in Constant nodes, and marks each tensor that it merges with an Identity.
  bool is_torchscript() const { return is_torchscript_; }
  // Whether a name is that of one of the module's parameters or buffers.
  bool lists(const std::string& name) const { return kinds_.contains(name); }
  // From an initializer's name and metadata. One that was computed from a parameter counts as that parameter.
  Provenance of(const std::string& name, const Metadata& metadata) const;
  // What the module passed where a node now reads an initializer, which may have been merged with another since.
  Provenance of(const Use& use, const Provenance& initializer) const;
  // A parameter and its counterparts in the other layers of its stack, in the module's order.
  Names stack_of(const std::string& parameter) const;
  // The module's parameters that no initializer stands for, in the module's order.
  Names lost_parameters(const Model& model) const;

 private:
  Provenance of_argument(const std::string& argument) const;

  bool is_torchscript_ = false;
  Names names_;
  std::map<std::string, Provenance::Kind> kinds_;
  std::map<std::string, Provenance> placeholders_;
};

// The metadata from which PyTorchRecord reads this back, for an initializer that is not named after it.
Metadata to_metadata(const Provenance& provenance);
// Whether the newer exporter computed an initializer by repeating a tensor.
bool was_expanded(const std::string& name, const Metadata& metadata);
// Whether the newer exporter says which call a node came from.
bool has_call_record(const NodeDef& node);
// The row of an embedding that gets no gradient, if the newer exporter recorded one for this node.
std::optional<int64_t> padding_index(const NodeDef& node);
// "layers.0.fc" as "layers..fc", which is the same for every layer of a stack.
std::string without_indices(const std::string& path);
// The dotted path of the module that a node ran in, such as "encoder.layer.0.query". Empty if it is not recorded.
std::string module_path(const NodeDef& node);

}  // namespace gradloom::onnx
