// Recognises, by name, values and uses, the float initializers that are no parameters.
#pragma once

#include "onnx/pytorch.h"

namespace gradloom::onnx {

class ConstantRecognizer {
 public:
  ConstantRecognizer(const Model& model, const Uses& uses, const PyTorchRecord& pytorch);

  // What a top-level initializer is, such as "an epsilon". None if it looks like a parameter.
  std::optional<std::string> recognize(const std::string& name) const;

 private:
  using Reason = std::optional<std::string>;
  struct Candidate;

  Reason by_name(const Candidate& tensor) const;
  Reason as_scalar(const Candidate& tensor) const;
  Reason as_table(const Candidate& tensor) const;
  bool is_attention_scale(const Use& use) const;
  bool standardizes_input(const Use& use) const;

  const Model& model_;
  const Uses& uses_;
  const PyTorchRecord& pytorch_;
  bool spells_out_gelu_ = false;
};

}  // namespace gradloom::onnx
