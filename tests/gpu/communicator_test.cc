// Ranks are threads here, each with a GPU. With one GPU the collectives still go through NCCL.
#include <thread>

#include "comm/threads.h"
#include "gpu/on_gpu.h"

namespace gradloom::test {
namespace {

constexpr int64_t kUnitSize = 3;

class GpuRanks : public OnGpu {
 protected:
  static int ranks() { return std::min(cuda::count_devices(), 3); }

  static void on_each(const std::function<void(cuda::Driver&, Communicator&)>& work, double timeout_seconds = 60) {
    run_as_threads(ranks(), timeout_seconds, [&](Communicator& hosts) {
      const std::shared_ptr<cuda::Driver> driver = cuda::open_driver(hosts.member());
      work(*driver, *driver->connect(hosts, {Lane::kCompute, true, timeout_seconds}));
    });
  }
};

// factor * (1, 2, 3...)
Tensor multiples(DType dtype, int64_t count, int64_t factor) {
  Ints values = iota(1, count + 1);
  for (int64_t& value : values) value *= factor;
  return from_ints({dtype, {count}}, values);
}

Tensor segment(const Tensor& whole, int member, int members) {
  const Interval units = Interval::share(whole.size() / kUnitSize, member, members);
  return rows_of(whole, units.begin * kUnitSize, units.end * kUnitSize);
}

// Member i starts with the multiples of i + 1.
void check_collectives(Device& device, Communicator& group, DType dtype, int64_t units) {
  const int me = group.member(), all = group.members();
  const int64_t count = units * kUnitSize;
  const auto after = [&](void (Communicator::*collective)(std::span<const Segmented>)) {
    Tensor array = upload(device, multiples(dtype, count, me + 1));
    (group.*collective)(std::array{Segmented{array.data(), dtype, units, kUnitSize}});
    return download(device, array);
  };
  const Tensor sums = multiples(dtype, count, all * (all + 1) / 2);
  EXPECT_TRUE(identical(after(&Communicator::all_reduce), sums));
  EXPECT_TRUE(identical(segment(after(&Communicator::reduce_scatter), me, all), segment(sums, me, all)));
  const Tensor gathered = after(&Communicator::all_gather);
  for (int other = 0; other < all; ++other) {
    EXPECT_TRUE(identical(segment(gathered, other, all), segment(multiples(dtype, count, other + 1), other, all)));
  }
  Tensor array = upload(device, multiples(dtype, count, me + 1));
  group.broadcast(all - 1, array.data(), array.bytes());
  EXPECT_TRUE(identical(download(device, array), multiples(dtype, count, all)));
}

TEST_F(GpuRanks, ShareEvenUnevenAndEmptySegments) {
  on_each([](Device& device, Communicator& world) {
    for (const DType dtype : {DType::kF32, DType::kF64, DType::kI32, DType::kI64}) {
      for (const int64_t units : {0, 1, 6, 7}) check_collectives(device, world, dtype, units);
    }
  });
}

TEST_F(GpuRanks, SplitIntoGroups) {
  on_each([](Device& device, Communicator& world) {
    const std::unique_ptr<Communicator> group = world.split(world.member() % 2);
    EXPECT_EQ(group->member(), world.member() / 2);
    check_collectives(device, *group, DType::kF32, 5);
  });
}

TEST_F(GpuRanks, SendAndReceiveAtOnce) {
  if (ranks() < 2) GTEST_SKIP() << "NCCL needs a GPU for each rank, and there is one";
  on_each([](Device& device, Communicator& world) {
    const int me = world.member(), all = world.members(), previous = (me + all - 1) % all;
    for (const int64_t count : {1 << 20, 0, 5}) {
      const Tensor sent = upload(device, multiples(DType::kI32, count, me + 1));
      Tensor received = poisoned_on(device, type_of(sent));
      std::jthread sender([&] { world.send((me + 1) % all, sent.data(), sent.bytes()); });
      world.receive(previous, received.data(), received.bytes());
      sender.join();
      EXPECT_TRUE(identical(download(device, received), multiples(DType::kI32, count, previous + 1)));
    }
  });
}

TEST_F(GpuRanks, CannotShareAGpu) {
  const auto work = [](Communicator& hosts) { cuda::open_driver(0)->connect(hosts, {Lane::kCompute, false, 60}); };
  EXPECT_THAT([&] { run_as_threads(2, 60, work); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("2 ranks would share one")));
}

TEST_F(GpuRanks, NameTheOneThatStaysAway) {
  if (ranks() < 2) GTEST_SKIP() << "NCCL needs a GPU for each rank, and there is one";
  const auto work = [](Device& device, Communicator& world) {
    if (world.member() != 1) check_collectives(device, world, DType::kF32, 1);
  };
  EXPECT_THAT([&] { on_each(work, 5); }, testing::ThrowsMessage<Error>(testing::HasSubstr("rank 1 has died")));
}

}  // namespace
}  // namespace gradloom::test
