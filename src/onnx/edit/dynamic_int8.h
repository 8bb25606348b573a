// The layers of dynamic quantization: DynamicQuantizeLinear, an integer product, a Cast, and a Mul by the two scales.
#pragma once

#include "onnx/edit/uses.h"

namespace gradloom::onnx {

// It holds a pointer into the model, so it is stale once nodes change.
struct DynamicLayer {
  const NodeDef* quantizer = nullptr;
  DType dtype = DType::kF32;  // that the integer sums are cast to
  std::vector<Use> scales;    // the two that multiply them, together or in turn
  std::string result;
};

// The layer around a MatMulInteger or a ConvInteger, if there is one.
std::optional<DynamicLayer> find_dynamic_layer(const Uses& uses, const Use& product);

// Makes each such layer of a stored matrix a MatMul with the weight's DequantizeLinear, whose result keeps its name.
// Unless it `rounds_activations`, it multiplies the original floats, so that no sample depends on the batch's range.
void multiply_in_floats(Model& model, bool rounds_activations);

}  // namespace gradloom::onnx
