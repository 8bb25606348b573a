#include <thread>

#include "gpu/on_gpu.h"

namespace gradloom::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

using GpuDevice = OnGpu;

const cuda::Source kIncrement = {R"(extern "C" __global__ void run(void* p0) { ++*(int*)p0; })"};
// Slow enough that whatever does not wait for it comes first.
const cuda::Source kIncrementLate = {R"(extern "C" __global__ void run(void* p0) {
  for (const long long start = clock64(); clock64() - start < 50000000;) {}
  ++*(int*)p0;
})"};

Tensor counter_on(Device& device) { return upload(device, zeros({DType::kI32, {}})); }
int64_t count_of(Device& device, const Tensor& counter) { return to_ints(download(device, counter))[0]; }

TEST_F(GpuDevice, CopiesThroughEachKindOfMemory) {
  std::mt19937 random(1);
  const Tensor sent = random_tensor({DType::kF32, {1001}}, random);
  for (const Memory memory : {Memory::kPrivate, Memory::kPinned}) {
    Tensor there(sent.dtype(), sent.shape(), driver_->allocate(sent.bytes(), memory));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(there.data()) % 256, 0);
    driver_->copy(Lane::kInput, there.data(), sent.data(), sent.bytes());
    driver_->finish(Lane::kInput);
    EXPECT_TRUE(identical(download(*driver_, there), sent));
    EXPECT_NE(driver_->allocate(0, memory), nullptr);
  }
}

TEST_F(GpuDevice, ReachesPinnedMemory) {
  const std::shared_ptr<void> number = driver_->allocate(sizeof(int), Memory::kPinned);
  *static_cast<int*>(number.get()) = 41;
  driver_->compile(kIncrementLate)(std::array{number.get()});
  driver_->finish(Lane::kCompute);
  EXPECT_EQ(*static_cast<int*>(number.get()), 42);
}

TEST_F(GpuDevice, RefusesMoreMemoryThanItHasAndGoesOn) {
  EXPECT_THAT([&] { driver_->allocate(int64_t{1} << 44, Memory::kPrivate); },
              ThrowsMessage<Error>(HasSubstr("out of memory")));
  EXPECT_EQ(count_of(*driver_, counter_on(*driver_)), 0);
}

TEST_F(GpuDevice, OrdersLanesAndTheHostByEvents) {
  Tensor counter = counter_on(*driver_);
  const std::shared_ptr<void> seen = driver_->allocate(sizeof(int), Memory::kPinned);
  const auto counted = driver_->make_event();
  const auto copied = driver_->make_event();
  copied->wait();  // one that was never recorded has passed
  copied->hold(Lane::kCompute);
  driver_->compile(kIncrementLate)(std::array<void*, 1>{counter.data()});
  counted->record(Lane::kCompute);
  counted->hold(Lane::kInput);
  driver_->copy(Lane::kInput, seen.get(), counter.data(), sizeof(int));
  copied->record(Lane::kInput);
  copied->wait();
  EXPECT_EQ(*static_cast<int*>(seen.get()), 1);
}

TEST_F(GpuDevice, CapturesWorkWithoutRunningIt) {
  Tensor counter = counter_on(*driver_);
  Tensor copy = counter_on(*driver_);
  const cuda::Call increment = driver_->compile(kIncrement);
  const std::function<void()> replay = driver_->capture([&] {
    increment(std::array<void*, 1>{counter.data()});
    driver_->copy(Lane::kCompute, copy.data(), counter.data(), counter.bytes());
  });
  EXPECT_EQ(count_of(*driver_, counter), 0);
  replay();
  std::jthread(replay).join();
  EXPECT_EQ(count_of(*driver_, copy), 2);
}

TEST_F(GpuDevice, GoesOnAfterACaptureFails) {
  Tensor counter = counter_on(*driver_);
  EXPECT_THAT([&] { driver_->capture([] { fail("midway"); }); }, ThrowsMessage<Error>(HasSubstr("midway")));
  driver_->capture([] {})();
  driver_->compile(kIncrement)(std::array<void*, 1>{counter.data()});
  EXPECT_EQ(count_of(*driver_, counter), 1);
}

TEST_F(GpuDevice, LaunchesTheWholeGridWithEachPointer) {
  const cuda::Source source = {R"(extern "C" __global__ void run(void* p0, void* p1) {
    const int i = ((blockIdx.z * 3 + blockIdx.y) * 2 + blockIdx.x) * 5 + threadIdx.x;
    ((long long*)p1)[i] = *(int*)p0 + i;
  })",
                               {2, 3, 4},
                               5};
  Tensor first = upload(*driver_, filled({DType::kI32, {}}, 7));
  Tensor numbers = poisoned_on(*driver_, {DType::kI64, {120}});
  driver_->compile(source)(std::array<void*, 2>{first.data(), numbers.data()});
  EXPECT_EQ(to_ints(download(*driver_, numbers)), iota(7, 127));
}

TEST_F(GpuDevice, RoundsAProductBeforeAddingToIt) {
  const cuda::Source source = {R"(extern "C" __global__ void run(void* p0) {
    float* x = (float*)p0;
    x[0] = x[0] * x[0] - x[1];
  })"};
  Tensor x = upload(*driver_, from_doubles({DType::kF32, {2}}, {1 + 0x1p-13, 1 + 0x1p-12}));
  driver_->compile(source)(std::array<void*, 1>{x.data()});
  EXPECT_EQ(to_doubles(download(*driver_, x))[0], 0);
}

}  // namespace
}  // namespace gradloom::test
