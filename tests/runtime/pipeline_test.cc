#include "runtime/pipeline.h"

#include <gmock/gmock.h>

#include <random>
#include <thread>

#include "base/shape.h"
#include "comm/threads.h"

namespace gradloom {
namespace {

std::vector<Pipeline::Link> chain_of(int stages) {
  std::vector<Pipeline::Link> links;
  for (int stage = 1; stage < stages; ++stage) links.insert(links.end(), {{stage - 1, stage}, {stage, stage - 1}});
  return links;
}

std::string order_of(const Pipeline& pipeline, int stage) {
  std::string order;
  for (const Pipeline::Span& span : pipeline.timeline()) {
    if (span.stage == stage && span.work != Pipeline::kTransfer) order += "FBWU"[span.work];
  }
  return order;
}

double end_of(const Pipeline& pipeline) { return std::ranges::max(pipeline.timeline(), {}, &Pipeline::Span::end).end; }

TEST(Pipeline, TheCountsMakeTheSchedule) {
  const auto with_counts = [](int64_t first, int64_t second, int64_t third) {
    return Pipeline({{first, first, false, {1, 2}}, {second, second, false, {1, 2}}, {third, third, false, {1, 2}}},
                    chain_of(3), 5);
  };
  EXPECT_EQ(order_of(with_counts(3, 2, 1), 0), "FFFBFBFBBBU");
  EXPECT_EQ(order_of(with_counts(3, 2, 1), 2), "FBFBFBFBFBU");
  EXPECT_EQ(order_of(with_counts(5, 5, 5), 0), "FFFFFBBBBBU");
  EXPECT_EQ(end_of(with_counts(3, 2, 1)), (5 + 2) * 3);
  EXPECT_EQ(end_of(with_counts(5, 5, 5)), (5 + 2) * 3);
  EXPECT_EQ(end_of(with_counts(1, 1, 1)), 5 * 3 * 3);
}

TEST(Pipeline, DeferredWorkFillsTheBubble) {
  const Pipeline plain({{3, 3, false, {1, 2}}, {2, 2, false, {1, 2}}, {1, 1, false, {1, 2}}}, chain_of(3), 6);
  const Pipeline deferring({{3, 3, false, {1, 2}}, {2, 3, true, {1, 1, 1}}, {1, 3, true, {1, 1, 1}}}, chain_of(3), 6);
  EXPECT_LT(end_of(deferring), end_of(plain));
}

TEST(Pipeline, ACycleOfWaitsIsFoundBeforeRunning) {
  Register there(1);
  Register back(1);
  EXPECT_THROW(simulate({{{&back}, {&there}, 1}, {{&there}, {&back}, 1}}, {{0, 1}, {1, 1}}), Error);
}

// Each slot holds the number of the micro-batch that was written to it, so one that is overwritten too early shows.
class CheckedStage {
 public:
  CheckedStage(const Pipeline::Stage& counts, const std::vector<Pipeline::Link>& links, Communicator& world,
               unsigned seed)
      : counts_(counts), links_(links), world_(world), seed_(seed), saved_(counts.saved) {
    for (const Pipeline::Link& link : links) slots_.emplace_back(link.depth());
  }

  void compute(Pipeline::Work work, int64_t part) {
    dawdle(part, work);
    ASSERT_EQ(fired_[work]++, part);
    if (work == Pipeline::kUpdate) {
      EXPECT_EQ(std::exchange(fired_, {})[counts_.defers ? Pipeline::kDeferred : Pipeline::kBackward], parts_);
      return;
    }
    EXPECT_LE(fired_[Pipeline::kForward] - fired_[Pipeline::kBackward], counts_.pending);
    if (work == Pipeline::kForward) saved_[part % counts_.saved] = part;
    EXPECT_EQ(saved_[part % counts_.saved], part);
    for (size_t link = 0; link < links_.size(); ++link) {
      if (work != (links_[link].from < links_[link].to ? Pipeline::kForward : Pipeline::kBackward)) continue;
      if (links_[link].from == world_.member()) slot(part, link) = part;
      if (links_[link].to == world_.member()) {
        EXPECT_EQ(slot(part, link), part);
      }
    }
  }

  void run(Pipeline& pipeline, int64_t parts) {
    parts_ = parts;
    const auto send = [&](int64_t part, size_t link) {
      dawdle(part, link);
      world_.send(links_[link].to, &slot(part, link), sizeof(int64_t));
    };
    const auto receive = [&](int64_t part, size_t link) {
      dawdle(part, link + 1);
      world_.receive(links_[link].from, &slot(part, link), sizeof(int64_t));
    };
    pipeline.run(world_.member(),
                 {std::bind_front(&CheckedStage::compute, this), send, receive, [&] { world_.abandon(); }});
  }

 private:
  int64_t& slot(int64_t part, size_t link) { return slots_[link][part % links_[link].depth()]; }
  void dawdle(int64_t part, size_t what) const {
    std::minstd_rand random(seed_ * 7919 + part * 101 + what * 13 + world_.member());
    random.discard(3);
    if (random() % 3 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 300));
  }

  Pipeline::Stage counts_;
  const std::vector<Pipeline::Link>& links_;
  Communicator& world_;
  unsigned seed_;
  int64_t parts_ = 0;
  Ints saved_;
  std::vector<Ints> slots_;
  std::array<int64_t, Pipeline::kTransfer> fired_ = {};
};

TEST(Pipeline, WithRandomCountsAndDelaysNoStageDeadlocksOrGoesOverACount) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(strf("seed {}", seed));
    std::mt19937 random(seed);
    const auto below = [&](int end) { return static_cast<int>(random() % end); };
    const int64_t parts = 1 + below(9);
    std::vector<Pipeline::Stage> stages(2 + below(4));
    for (Pipeline::Stage& stage : stages) {
      stage = {1 + below(4), 1 + below(4), below(2) == 0, {1.0 * below(4), 1.0 * below(4), 1.0 * below(4)}};
    }
    std::vector<Pipeline::Link> links;
    for (int from = 0; from < std::ssize(stages); ++from) {
      for (int to = 0; to < std::ssize(stages); ++to) {
        if (from != to && below(std::abs(from - to) == 1 ? 8 : 2) > 0) links.push_back({from, to, 1.0 * below(2)});
      }
    }
    run_as_threads(static_cast<int>(stages.size()), 60, [&](Communicator& world) {
      Pipeline pipeline(stages, links, parts);
      CheckedStage stage(stages[world.member()], links, world, seed);
      for (int step = 0; step < 2; ++step) stage.run(pipeline, parts);
    });
  }
}

TEST(Pipeline, AFailureOnOneStageEndsThemAll) {
  for (const int guilty : {0, 1, 2}) {
    const auto run = [&](Communicator& world) {
      const std::vector<Pipeline::Link> links = chain_of(3);
      Pipeline pipeline({{3, 3}, {2, 2}, {1, 1}}, links, 8);
      const auto compute = [&](Pipeline::Work, int64_t part) {
        check(world.member() != guilty || part < 4, "it broke");
      };
      pipeline.run(world.member(), {compute, [&](int64_t, size_t link) { world.send(links[link].to, nullptr, 0); },
                                    [&](int64_t, size_t link) { world.receive(links[link].from, nullptr, 0); },
                                    [&] { world.abandon(); }});
    };
    EXPECT_THAT([&] { run_as_threads(3, 1000, run); }, testing::ThrowsMessage<Error>("it broke"));
  }
}

}  // namespace
}  // namespace gradloom
