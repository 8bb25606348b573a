// From a kernel's text to machine code. It needs no GPU.
#pragma once

#include <future>

#include "backends/cuda/driver.h"
#include "disk_cache.h"

namespace gradloom::cuda {

// A cubin for an architecture such as 90. Fails with the compiler's messages.
std::string compile_cubin(const std::string& text, int architecture, const DiskCache& cache);

// The same on another thread. As many run at once as there are cores.
std::future<std::string> start_compiling(std::string text, int architecture, DiskCache cache);

// Fails on a grid or a block that no GPU can launch.
void check_launch(const Source& source);

}  // namespace gradloom::cuda
