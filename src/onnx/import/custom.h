// The caller's own operators, in a model.
#pragma once

#include <mutex>

#include "onnx/import/context.h"
#include "ops/host.h"

namespace gradloom::onnx {

// It owns the IR operators of the nodes that it has been used for. The copies of a model share it.
class CustomDefinition {
 public:
  explicit CustomDefinition(CustomOperator op) : op_(std::make_shared<const CustomOperator>(std::move(op))) {}

  // `place` tells the node from all others.
  Values expand(const Context& n, const std::string& place);

 private:
  std::shared_ptr<const CustomOperator> op_;
  std::mutex mutex_;
  std::map<std::string, HostOp> instances_;
};

// Fails with a UsageError on an operator that lacks a part, or would replace a standard one.
void define_operator(Model& model, CustomOperator op);

}  // namespace gradloom::onnx
