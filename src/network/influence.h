// Which positions of a sequence a model lets others see. However a mask is spelled, running the model shows it: one
// position of an input is changed, and the outputs are compared.
#pragma once

#include "data/samples.h"
#include "onnx/format/model.h"

namespace gradloom {

// For both, the model takes the arrays with their samples first and their positions second. They give nothing if the
// model cannot be run so, or if nothing that they change has any effect.

struct Hiding {
  std::optional<double> value;  // of the mask, that hides a position from the others
  bool blanks = false;          // it hides that position's input from its own output too
  bool has_positions = true;    // false if the output has no axis of positions
};
// What the input `mask`, which holds zeros and `other`, does to one of the `sequences`.
std::optional<Hiding> try_mask(const onnx::Model& model, const std::string& output, const data::NamedSamples& arrays,
                               const std::string& mask, const onnx::Names& sequences, double other);

// Whether no position of the output depends on a later one of the input. `mask` may be empty.
std::optional<bool> try_causality(const onnx::Model& model, const std::string& output, const data::NamedSamples& arrays,
                                  const std::string& input, const std::string& mask, bool pads_with_zero);

}  // namespace gradloom
