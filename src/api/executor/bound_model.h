// A model and the buffers that are bound to it.
#pragma once

#include "gradloom/executor.h"
#include "network/network.h"

namespace gradloom {

// The model with these tensors as inputs, whatever they were, and these as its outputs.
onnx::Model with_ports(onnx::Model model, const Arrays& inputs, const onnx::Names& outputs);

// A binding, checked and completed.
struct Arguments {
  Arrays inputs;  // with what is fed in place of a node's result or a constant
  Arrays weights;
  Arrays statistics;
  std::map<std::string, GradientRequest> requests;  // but kNone
  Arrays gradients;
};

// Fails with a UsageError that names the mistake. `outputs` are the tensors to compute.
Arguments bind_arguments(const onnx::Model& model, const Binding& binding, const onnx::Names& outputs);

// Fails with a UsageError unless the buffer has this type.
void check_buffer(const char* what, const std::string& name, const Tensor& buffer, const Type& type);

}  // namespace gradloom
