#pragma once

#include "plan/backend.h"

namespace gradloom::cpu {

// Kernels are prepared for the calling thread's thread count: see kernels/parallel.h.
const Backend& backend();

// Whether products of this 16-bit type use this machine's own 16-bit arithmetic. If not, they compute in f32.
bool has_arithmetic(DType dtype);

}  // namespace gradloom::cpu
