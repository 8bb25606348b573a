// 16-bit storage. Arithmetic in the IR stays f32. A kernel that reads or writes 16-bit floats is a fused node whose
// region holds one operator, its core, with conversions from its inputs and to its outputs.
#pragma once

#include <functional>

#include "ir/op.h"

namespace gradloom {

// The name of the state, and so of a step's input, that holds the loss scale. It is an f32 scalar.
constexpr const char* kLossScaleName = "loss_scale";

// The core of such a node. Any other node is its own.
const Node& core_of(const Node& node);

// Gives `compute` the operands with their 16-bit floats widened, and converts what it returns to these types.
Values compute_in_f32(Values operands, const Types& results, const std::function<Values(const Values&)>& compute);

// Adds `core` as such a node. The operands and the results differ from the core's own in their element types alone.
Values add_stored(Builder& builder, const Node& core, const Values& operands, const Types& results);

}  // namespace gradloom
