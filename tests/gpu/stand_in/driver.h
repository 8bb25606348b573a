// A driver for a machine without a GPU. It prepares all that the real one does, with the same code, and runs nothing.
#pragma once

#include <future>

#include "backends/cuda/driver.h"

namespace gradloom::test {

// NVRTC compiles it for both sm_80 and sm_90.
std::future<void> compile_for_both(const std::string& text);

// `compile` is given each kernel's text, once, and `finish` waits for it. By `architecture`, cuDNN chooses engines for
// an A100 or an H100. cuBLASLt cannot be asked without a GPU, so a product is only described to it, and is given no
// scratch.
using CompileText = std::function<std::future<void>(const std::string&)>;
std::shared_ptr<cuda::Driver> make_stand_in(int architecture, CompileText compile = compile_for_both);

}  // namespace gradloom::test
