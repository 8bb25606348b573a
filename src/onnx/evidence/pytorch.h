// What PyTorch's default exporter records about the module that a file came from.
#pragma once

#include "onnx/edit/uses.h"
#include "onnx/format/torch_call.h"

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

  bool empty() const { return kinds_.empty(); }
  // Whether a name is that of one of the module's parameters or buffers.
  bool lists(const std::string& name) const { return kinds_.contains(name); }
  // From an initializer's name and metadata. One that was computed from a parameter counts as that parameter.
  Provenance of(const std::string& name, const Metadata& metadata) const;
  // What the module passed where a node now reads an initializer, which may have been merged with another since.
  Provenance of(const Use& use, const Provenance& initializer) const;
  // From an initializer's name and metadata, or failing that from its readers.
  Provenance behind(const std::string& name, const Metadata& metadata, const Uses& uses) const;
  // A parameter and its counterparts in the other layers of its stack, in the module's order.
  Names stack_of(const std::string& parameter) const;
  // The module's parameters that no initializer stands for, in the module's order.
  Names lost_parameters(const Model& model) const;

 private:
  Provenance of_argument(const std::string& argument) const;

  Names names_;
  std::map<std::string, Provenance::Kind> kinds_;
  std::map<std::string, Provenance> placeholders_;
};

// A call's arguments that are tensors, or None in place of one.
Names tensor_arguments(const TorchCall& call);
// Which tensor argument a use stands for, where the nodes that the function becomes are known. It is past the last for
// a tensor that the exporter made up.
std::optional<size_t> argument_position(const TorchCall& call, const Use& use);

// The metadata from which PyTorchRecord reads this back, for an initializer that is not named after it.
Metadata to_metadata(const Provenance& provenance);
// Whether the exporter computed an initializer from this parameter, among others.
bool was_folded_from(const Metadata& metadata, const std::string& parameter);
// Whether the exporter computed an initializer by repeating a tensor.
bool was_expanded(const std::string& name, const Metadata& metadata);

}  // namespace gradloom::onnx
