// The kernels that are the same on every back end.
#pragma once

#include "plan/backend.h"

namespace gradloom {

// A call, a branch or a loop runs its regions' tasks, whose arena is its scratch.
PreparedKernel prepare_control_flow(const KernelSpec& spec, const Backend& backend);
// A caller's operator runs on the host. On a GPU its operands are copied out before it, and its results back after it.
PreparedKernel prepare_host_op(const KernelSpec& spec, const Backend& backend);

}  // namespace gradloom
