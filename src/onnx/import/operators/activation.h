// Activations that an attribute names, as those of recurrent layers and fused convolutions are.
#pragma once

#include <functional>
#include <string>

#include "ir/builder.h"

namespace gradloom::onnx {

using Activation = std::function<Value(Value)>;

// Takes the parameters that the activation has, if any, from the front of the lists. Case is ignored.
Activation named_activation(std::string name, std::vector<double>& alphas, std::vector<double>& betas);

}  // namespace gradloom::onnx
