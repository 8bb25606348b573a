#pragma once

#include "plan/backend.h"

namespace gradloom {

// A host kernel as one of `backend`'s. On a device its operands are copied out before it, and its results back after
// it.
PreparedKernel on_host(PreparedKernel kernel, const Types& operands, const Types& results, const Backend& backend);

}  // namespace gradloom
