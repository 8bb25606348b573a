#pragma once

#include "ir/builder.h"

namespace gradloom::onnx {

// The float of this type whose bits a u64 holds. A NaN loses its payload.
Value float_of(Value bits, DType dtype);

}  // namespace gradloom::onnx
