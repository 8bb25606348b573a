// What device.h and driver.h promise.
#include <numeric>

#include "comm/threads.h"
#include "cuda/harness.h"
#include "cuda/host/host_driver.h"

namespace gradloom::test {
namespace {

using enum Device::Lane;
using enum Device::Memory;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* kAddTo = R"(extern "C" __global__ void run(void* p0, void* p1) { *(int*)p0 += *(int*)p1; })";

int& int_at(const std::shared_ptr<void>& memory) { return *static_cast<int*>(memory.get()); }

// Sums 1 to 200, each brought by the input lane into the one slot that the compute lane reads.
int sum_through_a_slot(cuda::Driver& driver, bool holds) {
  constexpr int kCount = 200;
  const auto terms = driver.allocate(kCount * sizeof(int), kPinned);
  const auto slot = driver.allocate(sizeof(int), kPrivate);
  const auto total = driver.allocate(sizeof(int), kPinned);
  std::iota(&int_at(terms), &int_at(terms) + kCount, 1);
  int_at(total) = 0;
  const cuda::Call add = driver.compile({kAddTo});
  const auto filled = driver.make_event(), emptied = driver.make_event();
  for (int i = 0; i < kCount; ++i) {
    if (holds) emptied->hold(kInput);
    driver.copy(kInput, slot.get(), &int_at(terms) + i, sizeof(int));
    filled->record(kInput);
    filled->hold(kCompute);
    add(std::array{total.get(), slot.get()});
    emptied->record(kCompute);
  }
  emptied->wait();
  return int_at(total);
}

using DeviceLanes = OnDriver;

TEST_P(DeviceLanes, AreOrderedByEvents) { EXPECT_EQ(sum_through_a_slot(*driver_, true), 20100); }

TEST_P(DeviceLanes, AreDoneWithOrdinaryMemoryWhenACopyReturns) {
  const auto memory = driver_->allocate(sizeof(int), kPrivate);
  for (int i = 0; i < 100; ++i) {
    int value = i;
    driver_->copy(kCompute, memory.get(), &value, sizeof(int));
    value = -1;
    driver_->copy(kCompute, &value, memory.get(), sizeof(int));
    ASSERT_EQ(value, i);
  }
}

TEST_P(DeviceLanes, RunCapturedWorkOnlyWhenItIsReplayed) {
  const auto total = driver_->allocate(sizeof(int), kPinned);
  int_at(total) = 1;
  const cuda::Call add = driver_->compile({kAddTo});
  const auto twice = driver_->capture([&] { add(std::array{total.get(), total.get()}); });
  driver_->finish(kCompute);
  EXPECT_EQ(int_at(total), 1);
  for (int i = 0; i < 3; ++i) twice();
  driver_->finish(kCompute);
  EXPECT_EQ(int_at(total), 8);
}

TEST_P(DeviceLanes, CaptureABranchThatJoinsAgain) {
  const auto total = driver_->allocate(sizeof(int), kPinned), copy = driver_->allocate(sizeof(int), kPrivate);
  int_at(total) = 1;
  const cuda::Call add = driver_->compile({kAddTo});
  const auto branched = driver_->make_event(), joined = driver_->make_event();
  const auto twice = driver_->capture([&] {
    branched->record(kCompute);
    branched->hold(kExchange);
    driver_->copy(kExchange, copy.get(), total.get(), sizeof(int));
    joined->record(kExchange);
    joined->hold(kCompute);
    add(std::array{total.get(), copy.get()});
  });
  for (int i = 0; i < 20; ++i) twice();
  driver_->finish(kCompute);
  EXPECT_EQ(int_at(total), 1 << 20);
}

INSTANTIATE_TEST_SUITE_P(On, DeviceLanes, testing::Values(Target::kHost, Target::kGpu),
                         testing::PrintToStringParamName());

TEST(TestDevice, ShowsAMissingWait) { EXPECT_NE(sum_through_a_slot(*open_host_driver(), false), 20100); }

TEST(TestDevice, ShowsAMissingBarrier) {
  const auto read_of_other_warps = [](const char* barrier) {
    const std::string text = strf(R"(extern "C" __global__ void run(void* p0) {{
      __shared__ int slots[64];
      slots[threadIdx.x] = blockIdx.x + 1;
      {}
      *(int*)p0 += slots[threadIdx.x ^ 32];
    }})",
                                  barrier);
    const auto driver = open_host_driver();
    const auto total = driver->allocate(sizeof(int), kPinned);
    int_at(total) = 0;
    driver->compile({text, {2, 1, 1}, 64})(std::array{total.get()});
    driver->finish(kCompute);
    return int_at(total);
  };
  EXPECT_EQ(read_of_other_warps("__syncthreads();"), 3 * 64);
  EXPECT_NE(read_of_other_warps(""), 3 * 64);
}

TEST(TestDevice, RefusesWhatAGpuWould) {
  const auto driver = open_host_driver();
  const auto memory = driver->allocate(sizeof(int), kPrivate);
  int ordinary[2] = {};
  const auto refuses = [](const std::function<void()>& work, const char* words) {
    EXPECT_THAT(work, ThrowsMessage<Error>(HasSubstr(words)));
  };
  refuses([&] { driver->compile({kAddTo})(std::array<void*, 2>{memory.get(), ordinary}); },
          "not in the device's reach");
  refuses([&] { driver->copy(kCompute, memory.get(), ordinary, sizeof(ordinary)); }, "run past");
  refuses([&] { driver->capture([&] { driver->finish(kCompute); }); }, "during its capture");
  refuses([&] { driver->capture([&] { driver->copy(kCompute, memory.get(), ordinary, 1); }); }, "during a capture");
  const auto event = driver->make_event();
  refuses([&] { driver->capture([&] { event->hold(kCompute); }); }, "the other side of a capture");
  const auto branch = [&] {
    event->record(kCompute);
    event->hold(kExchange);
    driver->copy(kExchange, memory.get(), memory.get(), 1);
  };
  refuses([&] { driver->capture(branch); }, "unjoined");
  refuses([&] { driver->compile({kAddTo, {1, 1 << 16, 1}}); }, "no GPU can launch");
}

TEST(TestDevice, SumsPrivateMemoryOverRanks) {
  run_as_threads(3, 60, [](Communicator& world) {
    const auto driver = open_host_driver();
    const auto memory = driver->allocate(sizeof(int), kPrivate);
    int value = 1 << world.member();
    driver->copy(kCompute, memory.get(), &value, sizeof(int));
    const auto group = driver->connect(world, {kCompute, false, 60});
    group->all_reduce(std::array{Segmented{memory.get(), DType::kI32, 1}});
    driver->copy(kCompute, &value, memory.get(), sizeof(int));
    EXPECT_EQ(value, 7);
  });
}

}  // namespace
}  // namespace gradloom::test
