#include "comm/threads.h"

#include <gmock/gmock.h>

#include <latch>

#include "base/shape.h"
#include "runtime/lane.h"

namespace gradloom {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(ThreadRanks, SumScatterAndGatherUnevenSegments) {
  run_as_threads(3, 60, [](Communicator& world) {
    const int64_t own = world.member() + 1;
    Ints sums = {own, 10 * own, 100 * own, 1000 * own};
    const Segmented array = {sums.data(), DType::kI64, 2, 2};  // the first member's segment is empty
    world.reduce_scatter({&array, 1});
    world.all_gather({&array, 1});
    EXPECT_THAT(sums, ElementsAre(6, 60, 600, 6000));
    world.all_reduce({&array, 1});
    EXPECT_THAT(sums, ElementsAre(18, 180, 1800, 18000));
  });
}

TEST(ThreadRanks, GroupsWorkApartAndOnALane) {
  run_as_threads(4, 60, [](Communicator& world) {
    const std::unique_ptr<Communicator> pair = world.split(world.member() % 2);
    EXPECT_EQ(pair->member(), world.member() / 2);
    std::vector<float> sums(5000, static_cast<float>(world.member()));
    const Segmented array = {sums.data(), DType::kF32, std::ssize(sums)};
    const std::function<void()> job = [&] { pair->all_reduce({&array, 1}); };
    Lane lane;
    lane.start(job);
    int word = world.member();
    world.broadcast(3, &word, sizeof word);
    lane.finish();
    EXPECT_EQ(word, 3);
    EXPECT_THAT(sums, testing::Each(world.member() % 2 == 0 ? 2.0F : 4.0F));
  });
}

TEST(ThreadRanks, OneThatStallsIsNamed) {
  std::latch given_up(2);
  const auto run = [&](Communicator& world) {
    if (world.member() == 1) return given_up.wait();
    const std::shared_ptr<void> on_exit(nullptr, [&](void*) { given_up.count_down(); });
    world.all_reduce({});
  };
  EXPECT_THAT([&] { run_as_threads(3, 1, run); },
              testing::ThrowsMessage<Error>(HasSubstr("rank 1 has died or stalled")));
}

TEST(ThreadRanks, OneThatComputesForTooLongIsNamedThoughItsOtherThreadWaits) {
  const auto run = [&](Communicator& world) {
    int word = 0;
    const std::function<void()> receive = [&] { world.receive(1 - world.member(), &word, sizeof word); };
    world.set_computing(world.member() == 1);
    world.all_reduce({});
    Lane lane;
    lane.start(receive);
    lane.finish();
  };
  EXPECT_THAT([&] { run_as_threads(2, 1, run); },
              testing::ThrowsMessage<Error>(HasSubstr("rank 1 has died or stalled")));
}

}  // namespace
}  // namespace gradloom
