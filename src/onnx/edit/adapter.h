// Low-rank adaptation (Hu et al., 2021) of a model's graph: x W becomes x W + scale (x A) B.
#pragma once

#include "onnx/format/model.h"

namespace gradloom::onnx {

struct LayerWeight;

// The initializers that adapt one weight. They are laid out as PEFT's: [rank, inputs...] and [outputs, rank, 1...].
struct Factors {
  std::string a;
  std::string b;
  bool is_transposed = false;  // whether the weight is [inputs, outputs]
  // A weight cannot be merged if it is quantized, or if something other than its layers reads it.
  bool is_mergeable = false;
  double scale = 1;
};

struct Adapter {
  std::map<std::string, Factors> factors;  // by weight
};

// What factor 'A' or 'B' of a weight is called, unless the model has such a tensor already.
std::string factor_name(const LayerWeight& weight, char letter);

// Adds the weights' factors as initializers that no node reads yet. As in PEFT, A is random and B is zero.
std::map<std::string, Factors> add_factors(Model& model, const std::vector<LayerWeight>& weights, int64_t rank,
                                           std::uint64_t seed);
// Adds the nodes that apply the factors.
void add_branches(Model& model, const Adapter& adapter);
// Adds the factors' product to each weight where that computes the same, and for the others adds branches. It writes
// over the weights' elements, which copies of the model share, so that no weight is ever held twice.
void merge_adapter(Model& model, Adapter adapter);

}  // namespace gradloom::onnx
