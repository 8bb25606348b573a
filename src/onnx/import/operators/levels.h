// Gradients through quantized tensors. Integers carry none, so a quantizer leaves the floats that its integer levels
// stand for in the graph, just behind them, and whatever turns the levels back into floats looks there.
#pragma once

#include "ir/builder.h"

namespace gradloom::onnx {

// The whole numbers `rounded` as integers, which are to be differentiated as if they were the finite `unrounded`.
Value make_levels(Value rounded, Value unrounded, DType dtype);

// The same numbers as convert(x, dtype). If this turns levels into floats, the gradient reaches their quantizer. On
// the way they may have been rearranged, gathered, added, multiplied, compared for an extreme or selected. Any other
// operation ends the gradient, and so does the boundary of a branch or a loop.
Value convert_levels(Value x, DType dtype);

}  // namespace gradloom::onnx
