// The test device as gradloom-cuda.so. Put in the real module's place, it runs `--device cuda` without a GPU.
// GRADLOOM_TEST_SEED and GRADLOOM_TEST_NO_LIBRARIES in the environment give its options.
#include <cstdlib>

#include "backends/cuda/driver.h"
#include "cuda/host/host_driver.h"

namespace gradloom::test {
namespace {

constexpr int kDevices = 8;

int count_devices() { return kDevices; }

std::shared_ptr<cuda::Driver> open_driver(int ordinal) {
  check(ordinal >= 0 && ordinal < kDevices, "there is no GPU {}: there are {}", ordinal, kDevices);
  const char* seed = std::getenv("GRADLOOM_TEST_SEED");
  return open_host_driver({.seed = static_cast<unsigned>(ordinal + (seed == nullptr ? 0 : std::stoi(seed))),
                           .has_libraries = std::getenv("GRADLOOM_TEST_NO_LIBRARIES") == nullptr});
}

}  // namespace
}  // namespace gradloom::test

const gradloom::cuda::DriverModule gradloom_cuda_2 = {gradloom::test::count_devices, gradloom::test::open_driver};
