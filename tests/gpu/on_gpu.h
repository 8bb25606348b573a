// The fixture of the tests that need a GPU. Their suites' names begin with Gpu.
#pragma once

#include "backends/cuda/driver.h"
#include "support/checks.h"

namespace gradloom::test {

// Why there is no GPU, or nothing if there is one. Fails where the fault is the module's.
std::optional<std::string> missing_gpu();

class OnGpu : public testing::Test {
 protected:
  using Lane = Device::Lane;
  using Memory = Device::Memory;

  void SetUp() override {
    if (const auto reason = missing_gpu()) GTEST_SKIP() << *reason;
    driver_ = cuda::open_driver(0);
  }

  std::shared_ptr<cuda::Driver> driver_;
};

// A tensor whose elements are in the device's private memory, `offset` of them past an aligned address.
Tensor upload(Device& device, const Tensor& tensor, int64_t offset = 0);
Tensor download(Device& device, const Tensor& tensor);
// As upload, with every bit set, which is NaN in every float type.
Tensor poisoned_on(Device& device, const Type& type, int64_t offset = 0);

}  // namespace gradloom::test
