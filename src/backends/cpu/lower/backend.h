#pragma once

#include "plan/backend.h"

namespace gradloom::cpu {

// Kernels are prepared for the calling thread's thread count: see kernels/parallel.h.
const Backend& backend();

}  // namespace gradloom::cpu
