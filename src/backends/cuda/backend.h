#pragma once

#include "backends/cuda/driver.h"
#include "plan/backend.h"

namespace gradloom::cuda {

// Its kernels are queued on the driver's compute lane.
std::unique_ptr<Backend> make_backend(std::shared_ptr<Driver> driver, bool allows_tf32, bool autotunes = false);

}  // namespace gradloom::cuda
