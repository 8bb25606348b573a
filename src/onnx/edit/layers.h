// The weights of a model's matrix products and convolutions, float or quantized, and the nodes that apply them.
#pragma once

#include "onnx/edit/uses.h"

namespace gradloom::onnx {

// One product of a weight and some data.
struct Layer {
  Use use;                     // of the weight, or of what it has become
  bool is_transposed = false;  // whether the matrix that multiplies is the transpose of the stored one
  DType dtype = DType::kF32;   // of `data` and `result`
  std::string data;            // the other operand, as floats
  std::string result;          // the product, as floats
};

// It holds pointers into the model, so it is stale once nodes change.
struct LayerWeight {
  std::string name;
  std::string module;  // what its layer is called; no other weight has the same
  Shape shape;
  std::vector<Layer> layers;  // at least one
  bool is_quantized = false;
  bool has_other_uses = false;  // as a table of embeddings has
  bool is_head = false;         // no other layer comes after it
};

// In order of name. Grouped and transposed convolutions, and the nodes of local functions, are no layers here.
std::vector<LayerWeight> find_layer_weights(const Model& model);

}  // namespace gradloom::onnx
