#pragma once

#include "loom/runner.h"

namespace gradloom::loom {

// What a caller needs to know of a step, as JSON. docs/shipping.md lists the keys.
std::string summary_of(const Runner& runner);

}  // namespace gradloom::loom
