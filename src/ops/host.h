// Operators that the library's caller computes.
#pragma once

#include "gradloom/custom.h"
#include "ir/op.h"

namespace gradloom {

// A caller's operator with one node's attributes, or the gradient of that. Nodes point to it, so it must outlive them.
class HostOp : public Op {
 public:
  // `label` names it in the IR's text.
  HostOp(std::shared_ptr<const CustomOperator> definition, NodeAttributes attributes, std::string label);
  HostOp(const HostOp&) = delete;
  HostOp& operator=(const HostOp&) = delete;
  ~HostOp() = default;

  // Null for any other operator.
  static const HostOp* of(const Op& op);

  const CustomOperator& definition() const { return *definition_; }
  // The results are there to be filled in.
  void run(const std::vector<Tensor>& inputs, std::vector<Tensor> results) const;

 private:
  // The gradient: (inputs..., outputs..., their gradients...) {inputs} -> the inputs' gradients.
  explicit HostOp(const HostOp* forward);

  static Types infer_types(const Signature& n);
  static Values differentiate(const Backward& n);

  std::shared_ptr<const CustomOperator> definition_;
  NodeAttributes attributes_;
  std::string label_;
  std::unique_ptr<const HostOp> gradient_;  // a gradient has none
};

}  // namespace gradloom
