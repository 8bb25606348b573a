#include "preprocess/batches.h"

#include <gmock/gmock.h>

#include <map>

#include "base/lists.h"
#include "base/tensor.h"
#include "data/samples.h"

namespace gradloom::data {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using testing::UnorderedElementsAreArray;

Ints batch(BatchOrder& order, int64_t step) {
  const std::span<const int64_t> samples = order.samples(step);
  return {samples.begin(), samples.end()};
}

Ints epoch(BatchOrder& order, int64_t number) {
  Ints visited;
  for (int64_t i = 0; i < order.batches_per_epoch(); ++i) {
    visited = chain(visited, batch(order, number * order.batches_per_epoch() + i));
  }
  return visited;
}

TEST(BatchOrder, GoesRoundTheDataWithAShortLastBatch) {
  BatchOrder order({.samples = 5, .batch_size = 2});
  EXPECT_EQ(order.batches_per_epoch(), 3);
  EXPECT_EQ(order.batch_size(5), 1);
  EXPECT_THAT(batch(order, 2), ElementsAre(4));
  EXPECT_THAT(batch(order, 4), ElementsAre(2, 3));
}

TEST(BatchOrder, DropsTheShortBatchWhenAsked) {
  BatchOrder order({.samples = 5, .batch_size = 2, .drop_last = true});
  EXPECT_THAT(epoch(order, 1), ElementsAre(0, 1, 2, 3));
}

TEST(BatchOrder, TakesEverythingWhenTheBatchIsLargerThanTheData) {
  BatchOrder order({.samples = 3, .batch_size = INT64_MAX});
  EXPECT_THAT(batch(order, 7), ElementsAre(0, 1, 2));
}

TEST(BatchOrder, EachEpochAndSeedHasItsOwnPermutation) {
  BatchOrder order({.samples = 50, .batch_size = 8, .shuffle = true, .seed = 1});
  BatchOrder other({.samples = 50, .batch_size = 8, .shuffle = true, .seed = 2});
  EXPECT_THAT(epoch(order, 1), UnorderedElementsAreArray(iota(0, 50)));
  EXPECT_NE(epoch(order, 0), epoch(order, 1));
  EXPECT_NE(epoch(order, 0), epoch(other, 0));
}

TEST(BatchOrder, ResumesAtAnyStep) {
  const BatchOptions options = {.samples = 20, .batch_size = 6, .shuffle = true, .seed = 3};
  BatchOrder unbroken(options);
  for (int64_t step = 0; step < 13; ++step) {
    BatchOrder resumed(options);
    EXPECT_EQ(batch(resumed, step), batch(unbroken, step));
  }
}

TEST(BatchOrder, PermutationsAreEquallyLikely) {
  BatchOrder order({.samples = 3, .batch_size = 3, .shuffle = true});
  std::map<Ints, int> counts;
  for (int64_t step = 0; step < 6000; ++step) ++counts[batch(order, step)];
  ASSERT_EQ(counts.size(), 6);
  for (const auto& [permutation, count] : counts) EXPECT_NEAR(count, 1000, 100);
}

TEST(BatchOrder, RefusesOptionsThatGiveNoBatch) {
  EXPECT_THROW(BatchOrder({.samples = 3, .batch_size = 0}), UsageError);
  EXPECT_THROW(BatchOrder({.samples = 0, .batch_size = 1}), Error);
  EXPECT_THAT([] { BatchOrder({.samples = 3, .batch_size = 4, .drop_last = true}); },
              ThrowsMessage<Error>(HasSubstr("--drop-last")));
}

TEST(BatchOrder, NeedsNoMemoryForTheSamples) {
  BatchOrder order({.samples = kMaxElements, .batch_size = 4, .shuffle = true});
  EXPECT_THAT(batch(order, 5), testing::Each(testing::Lt(kMaxElements)));
}

TEST(Samples, GathersAndConvertsRows) {
  const Samples samples(StoredArray(from_ints({DType::kU8, {3, 2}}, {0, 1, 2, 3, 254, 255})), counted_in(""));
  std::vector<float> rows(8);
  samples.read(Ints{2, 0, 1, 1}, kPlain, DType::kF32, rows.data());
  EXPECT_THAT(rows, ElementsAre(254, 255, 0, 1, 2, 3, 2, 3));
}

TEST(Split, PartsEverySampleAndKeepsTheOrder) {
  for (int64_t count = 2; count < 40; ++count) {
    const Samples samples(StoredArray(from_ints({DType::kI64, {count}}, iota(0, count))), counted_in(""));
    for (const double fraction : {0.01, 0.2, 0.5, 0.7, 0.99}) {
      const auto [kept, held] = split(samples, fraction, count);
      Ints merged;
      std::ranges::merge(to_ints(kept), to_ints(held), std::back_inserter(merged));
      EXPECT_EQ(merged, iota(0, count)) << fraction;
    }
  }
}

}  // namespace
}  // namespace gradloom::data
