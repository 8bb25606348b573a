#include "runs.h"

namespace gradloom::test {
namespace {

using testing::HasSubstr;

Tensor five() { return floats({5}, {0, 1, 2, 3, 4}); }

TEST(Slice, TakesItsBoundsFromAttributesBeforeOpset10) {
  EXPECT_TRUE(gives(import_nodes(9, "y = Slice<starts = [1], ends = [-1]>(a)", {five()}), {floats({3}, {1, 2, 3})}));
}

TEST(Slice, ClampsExtremeBoundsAndSteps) {
  const auto sliced = [](int64_t start, int64_t end, int64_t step) {
    return import_nodes(13, R"(y = Slice(a, b, c, "", d))",
                        {five(), integers({1}, {start}), integers({1}, {end}), integers({1}, {step})});
  };
  EXPECT_TRUE(gives(sliced(INT64_MAX, INT64_MIN, -2), {floats({3}, {4, 2, 0})}));
  EXPECT_TRUE(has_gradients(sliced(INT64_MAX, INT64_MIN, -2), {floats({5}, {1, 0, 1, 0, 1})}));
  EXPECT_TRUE(gives(sliced(3, INT64_MIN, INT64_MIN), {floats({1}, {3})}));
  EXPECT_TRUE(gives(sliced(4, 2, 1), {floats({0}, {})}));
  EXPECT_THROW(sliced(0, 1, 0), Error);
}

TEST(Slice, RefusesAnAxisNamedTwice) {
  EXPECT_THAT(failure_of_nodes(9, "y = Slice<starts = [0, 1], ends = [2, 3], axes = [0, -1]>(a)", {five()}),
              HasSubstr("distinct"));
}

TEST(Split, IsUnevenOnlySinceOpset18) {
  EXPECT_TRUE(gives(import_nodes(18, "x, y = Split<num_outputs = 2>(a)", {five()}), {floats({2}, {3, 4})}));
  EXPECT_THAT(failure_of_nodes(13, "x, y = Split(a)", {five()}), HasSubstr("equal parts"));
  EXPECT_TRUE(gives(import_nodes(11, "x, y = Split<split = [4, 1]>(a)", {five()}), {floats({1}, {4})}));
  EXPECT_THAT(failure_of_nodes(11, "x, y = Split<split = [6, -1]>(a)", {five()}), HasSubstr("do not add up"));
}

TEST(SplitToSequence, IsUndoneByConcatFromSequence) {
  const ImportedCase turned =
      import_nodes(11, "s = SplitToSequence<keepdims = 0>(a) y = ConcatFromSequence<axis = -1, new_axis = 1>(s)",
                   {floats({2, 2}, {1, 2, 3, 4})});
  EXPECT_TRUE(gives(turned, {floats({2, 2}, {1, 3, 2, 4})}));
  EXPECT_TRUE(gives(import_nodes(11, "s = SplitToSequence(a, b) y = SequenceAt(s, b)", {five(), integers({}, {2})}),
                    {floats({1}, {4})}));
}

}  // namespace
}  // namespace gradloom::test
