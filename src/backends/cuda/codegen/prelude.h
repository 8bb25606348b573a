#pragma once

#include <string_view>

namespace gradloom::cuda {

// What every kernel's text starts with: the element types, scalar functions, packed loads and stores, and reductions
// over threads.
std::string_view prelude();

}  // namespace gradloom::cuda
