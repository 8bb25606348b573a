// Whether a model treats the start of a sequence otherwise when the sequence is longer. One that switches its rotary
// table at some length does, and padding or packing would then change its results.
#pragma once

#include "dataset/texts.h"

namespace gradloom {

// The model's inputs are those of `fields`, and `shorter` is less than `longer`. It is false if that cannot be tried.
// Padding that `is_masked` may show in the mask, since that is then no constant.
bool depends_on_length(const onnx::Model& model, const onnx::Names& outputs,
                       const std::map<std::string, text::Field>& fields, bool is_masked, int64_t shorter,
                       int64_t longer);

}  // namespace gradloom
