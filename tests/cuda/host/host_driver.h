// A GPU made of the host, on which a missing wait or a race shows as a wrong number.
// - Each lane is a thread that dawdles at random.
// - Device memory starts as NaNs, and the host crashes if it touches private memory.
// - Kernels are the GPU's own texts, built by the host's compiler.
// - What device.h and driver.h forbid is an Error.
#pragma once

#include "backends/cuda/driver.h"

namespace gradloom::test {

struct HostOptions {
  // Of the delays, and of the order of blocks and warps.
  unsigned seed = 0;
  // Products, convolutions, and attention in 16 bits.
  bool has_libraries = true;
  // If there is one, the libraries' other kernels are slow.
  std::optional<int> fastest_choice;
};

std::shared_ptr<cuda::Driver> open_host_driver(const HostOptions& options = {});

}  // namespace gradloom::test
