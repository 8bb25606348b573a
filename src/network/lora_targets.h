#pragma once

#include "gradloom/learning.h"
#include "onnx/edit/layers.h"

namespace gradloom {

// The weights that LoRA adapts: those that the patterns match, or that the adapter has factors for, or the usual ones.
// `new_head` is never among them. Fails if there are none.
std::vector<onnx::LayerWeight> choose_lora_targets(const onnx::Model& model, const Tuning& tuning,
                                                   const onnx::Names& new_head);

}  // namespace gradloom
