// Calls, branches and loops as kernels. Each runs its regions' tasks, whose arena is its scratch.
#pragma once

#include "plan/backend.h"

namespace gradloom {

bool is_control_flow(const Node& node);
PreparedKernel prepare_control_flow(const Node& node, const Backend& backend);

}  // namespace gradloom
