// Random values as ordinary arithmetic on a key, so that a draw can be repeated, and fuses with its use.
#pragma once

#include "ir/builder.h"

namespace gradloom {

// A key is a u64 scalar. This makes an independent one for each `stream`: a step, a node, a loop's iteration.
Value derive_key(Value key, Value stream);
Value derive_key(Value key, std::string_view stream);

// f32 in [0, 1). An element depends on the key and its row-major position alone.
Value random_uniform(Value key, const Shape& shape);

}  // namespace gradloom
