#include "runtime/actor.h"

#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "base/shape.h"

namespace gradloom {
namespace {

TEST(Actors, PassEverySlotInOrderDownAPipeline) {
  constexpr int64_t kFirings = 300;
  Register first(2);
  Register second(3);
  Ints numbers(first.depth());
  Ints negated(second.depth());
  Ints received;
  run_actors({
      {{}, {&first}, kFirings, [&](int64_t n) { numbers[first.slot(n)] = -n; }},
      {{&first}, {&second}, kFirings, [&](int64_t n) { negated[second.slot(n)] = -numbers[first.slot(n)]; }},
      {{&second}, {}, kFirings, [&](int64_t n) { received.push_back(negated[second.slot(n)]); }},
  });
  EXPECT_EQ(received, iota(0, kFirings));
}

TEST(Actors, AWriterRunsAheadByTheDepthAndNoFurther) {
  constexpr int64_t kFirings = 12;
  Register ring(3);
  std::atomic<int64_t> written = 0;
  const auto read_slowly = [&](int64_t n) {
    const int64_t allowed = std::min(n + ring.depth(), kFirings);
    while (written < allowed) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    EXPECT_EQ(written, allowed);
  };
  run_actors({{{}, {&ring}, kFirings, [&](int64_t) { ++written; }}, {{&ring}, {}, kFirings, read_slowly}});
}

TEST(Actors, AFailureAnywhereEndsThemAll) {
  for (const int guilty : {0, 1, 2}) {
    Register first(2);
    Register second(2);
    const auto stage = [guilty](int index) {
      return [=](int64_t n) { check(index != guilty || n < 5, "stage {} failed", index); };
    };
    const std::vector<Actor> endless = {{{}, {&first}, INT64_MAX, stage(0)},
                                        {{&first}, {&second}, INT64_MAX, stage(1)},
                                        {{&second}, {}, INT64_MAX, stage(2)}};
    EXPECT_THAT([&] { run_actors(endless); }, testing::ThrowsMessage<Error>(strf("stage {} failed", guilty)));
  }
}

}  // namespace
}  // namespace gradloom
