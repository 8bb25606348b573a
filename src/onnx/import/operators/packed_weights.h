// Quantized weights, which stay packed: each becomes a dequantize of the file's own bytes.
#pragma once

#include "onnx/import/context.h"

namespace gradloom::onnx {

// Whether the operator can read initializers of int4 and uint4.
bool reads_nibbles(const NodeDef& node);
// What it is given for one: the same numbers as i8 or u8. They are computed only if it has no use for the bytes.
Value unpack_nibbles(Builder& builder, const Initializer& initializer);

// A DequantizeLinear node's result in at least f32, if its input is a stored matrix of 4 or 8 bits. Otherwise empty.
Value dequantize_stored_matrix(const Context& n);
// A gather of rows that unpacks only those, if the table is quantized. Otherwise empty.
Value gather_packed_rows(Value table, Value indices);

}  // namespace gradloom::onnx
