#pragma once

#include "autodiff/stitch.h"

namespace gradloom {

// Adds a call, a branch or a loop in a form that keeps what its backward pass needs. `wanted` flags the operands that
// need a gradient, and `seeded` the results that may get a cotangent.
Linearization linearize_control_flow(const std::shared_ptr<Stitcher>& stitcher, Builder& builder, const Node& node,
                                     const Values& operands, const Flags& wanted, const Flags& seeded);

}  // namespace gradloom
