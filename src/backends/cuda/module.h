#pragma once

#include "backends/cuda/driver.h"

namespace gradloom::cuda {

// What the module offers.
struct DriverModule {
  int (*count_devices)();
  std::shared_ptr<Driver> (*open_driver)(int ordinal);
};

}  // namespace gradloom::cuda

// The module's one symbol. Its number changes with anything above, or in the interfaces that driver.h gathers.
extern "C" [[gnu::visibility("default")]] const gradloom::cuda::DriverModule gradloom_cuda_1;
