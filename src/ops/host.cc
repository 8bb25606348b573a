#include "ops/host.h"

#include <cstring>

#include "ops/constant.h"

namespace gradloom {

HostOp::HostOp(std::shared_ptr<const CustomOperator> definition, NodeAttributes attributes, std::string label)
    : Op{.operands = {1, Arity::kAny}, .infer = infer_types, .gradient = differentiate},
      definition_(std::move(definition)),
      attributes_(std::move(attributes)),
      label_(std::move(label)),
      gradient_(new HostOp(this)) {
  name = label_;
}

HostOp::HostOp(const HostOp* forward)
    : Op(*forward),
      definition_(forward->definition_),
      attributes_(forward->attributes_),
      label_(forward->label_ + "_grad") {
  name = label_;
}

const HostOp* HostOp::of(const Op& op) { return op.infer == infer_types ? static_cast<const HostOp*>(&op) : nullptr; }

Types HostOp::infer_types(const Signature& n) {
  const HostOp& op = *of(n.op);
  if (!op.gradient_) return sublist(n.operands, 0, n.attributes[attr::kInputs]);
  const Types types = op.definition_->infer ? op.definition_->infer(n.operands, op.attributes_) : Types{n[0]};
  check(!types.empty(), "the custom operator '{}' has no output", op.definition_->name);
  return types;
}

Values HostOp::differentiate(const Backward& n) {
  const HostOp& op = *of(*n.y.producer()->op);
  check(op.gradient_ && op.definition_->backward, "the custom operator '{}' has no {}gradient", op.definition_->name,
        op.gradient_ ? "" : "second ");
  Values operands = chain(n.operands, n.results);
  for (size_t i = 0; i < n.results.size(); ++i)
    operands.push_back(n.cotangents[i] ? n.cotangents[i] : zeros_like(n.results[i]));
  return n.y.builder().add_multiple(*op.gradient_, operands, {{attr::kInputs, std::ssize(n.operands)}});
}

void HostOp::run(const std::vector<Tensor>& inputs, std::vector<Tensor> results) const {
  if (gradient_) {
    CustomOperator::Call call = {attributes_, inputs, std::move(results)};
    definition_->forward(call);
    return;
  }
  for (Tensor& result : results) std::memset(result.data(), 0, result.bytes());
  const int64_t first_output = std::ssize(results);
  const int64_t first_gradient = (first_output + std::ssize(inputs)) / 2;
  CustomOperator::Call call = {attributes_, sublist(inputs, 0, first_output),
                               sublist(inputs, first_output, first_gradient), sublist(inputs, first_gradient),
                               std::move(results)};
  definition_->backward(call);
}

}  // namespace gradloom
