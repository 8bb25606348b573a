#pragma once

#include "plan/backend.h"

namespace gradloom::loom {

// Kernels trust the passes to have left only what they can run. A graph from a file has to show that.
void check_lowered(const Graph& graph, const Backend& backend);

}  // namespace gradloom::loom
