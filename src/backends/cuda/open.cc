#include "backends/cuda/module.h"
#include "base/os/module.h"

namespace gradloom::cuda {
namespace {

const DriverModule& driver_module() {
  static const void* const module =
      load_module("cuda", "gradloom_cuda_1", "a GPU needs the CUDA module",
                  "build gradloom where CUDA and cuDNN are installed, and put their libraries on LD_LIBRARY_PATH");
  return *static_cast<const DriverModule*>(module);
}

}  // namespace

std::shared_ptr<Driver> open_driver(int ordinal) { return driver_module().open_driver(ordinal); }

int count_devices() { return driver_module().count_devices(); }

}  // namespace gradloom::cuda
