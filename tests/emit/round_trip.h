#pragma once

#include "support/checks.h"

namespace gradloom::test {

// Emits the graph, has ONNX's full checker pass the model, and imports that. The result must compute the same values
// and, for the inputs that `wrt` flags, the same gradients, at whatever kinks the inputs lie on.
testing::AssertionResult survives_emission(const Graph& graph, const Tensors& inputs, const Flags& wrt);

// A seeded cotangent for each float output.
Tensors cotangents_for(const Graph& graph);

}  // namespace gradloom::test
