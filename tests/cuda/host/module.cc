// The test device as gradloom-cuda.so. Put in the real module's place, it runs `--device cuda` without a GPU.
// GRADLOOM_TEST_SEED, GRADLOOM_TEST_NO_LIBRARIES and GRADLOOM_TEST_FASTEST in the environment give its options.
#include <cstdlib>

#include "backends/cuda/driver.h"
#include "cuda/host/host_driver.h"

namespace gradloom::test {
namespace {

constexpr int kDevices = 8;

std::optional<int> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? std::nullopt : std::optional(std::stoi(text));
}

int count_devices() { return kDevices; }

std::shared_ptr<cuda::Driver> open_driver(int ordinal) {
  check(ordinal >= 0 && ordinal < kDevices, "there is no GPU {}: there are {}", ordinal, kDevices);
  return open_host_driver({.seed = static_cast<unsigned>(ordinal + number_in("GRADLOOM_TEST_SEED").value_or(0)),
                           .has_libraries = !number_in("GRADLOOM_TEST_NO_LIBRARIES"),
                           .fastest_choice = number_in("GRADLOOM_TEST_FASTEST")});
}

}  // namespace
}  // namespace gradloom::test

const gradloom::cuda::DriverModule gradloom_cuda_3 = {gradloom::test::count_devices, gradloom::test::open_driver};
