// Calls, branches and loops as kernels. Each runs its regions' tasks, whose arena is its scratch.
#pragma once

#include "plan/backend.h"

namespace gradloom {

PreparedKernel prepare_control_flow(const KernelSpec& spec, const Backend& backend);

}  // namespace gradloom
