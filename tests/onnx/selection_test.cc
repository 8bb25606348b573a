#include "runs.h"

namespace gradloom::test {
namespace {

using testing::HasSubstr;

TEST(TopK, BreaksTiesByIndex) {
  const Tensors x = {floats({4}, {1, 3, 3, 3})};
  EXPECT_TRUE(gives(import_nodes(9, "v, y = TopK<k = 2>(a)", x), {integers({2}, {1, 2})}));
  EXPECT_TRUE(
      all_close(gradients_of_sum(import_nodes(9, "y, i = TopK<k = 2>(a)", x)), {floats({4}, {0, 1, 1, 0})}, 0, 0));
  EXPECT_THAT(failure_of_nodes(9, "y, i = TopK<k = 5>(a)", x), HasSubstr("its k is 5"));
}

TEST(Compress, PassesGradientsToWhatItSelects) {
  const ImportedCase imported =
      import_nodes(11, "y = Compress(a, b)", {floats({2, 2}, {1, 2, 3, 4}), from_ints({DType::kBool, {3}}, {1, 0, 1})});
  EXPECT_TRUE(gives(imported, {floats({2}, {1, 3})}));
  EXPECT_TRUE(has_gradients(imported, {floats({2, 2}, {1, 0, 1, 0})}));
}

TEST(NonZero, TakesScalarsAndFindsNothing) {
  EXPECT_TRUE(gives(import_nodes(13, "y = NonZero(a)", {floats({}, {0.5})}), {integers({0, 1}, {})}));
  EXPECT_TRUE(gives(import_nodes(13, "y = NonZero(a)", {floats({1, 2}, {0, 0})}), {integers({2, 0}, {})}));
}

TEST(Unique, TellsApartLargeIntegersAndMergesNaNs) {
  const Tensor large = integers({3}, {INT64_MAX, INT64_MAX - 1, INT64_MAX});
  EXPECT_TRUE(gives(import_nodes(11, "u, i, y = Unique(a)", {large}), {integers({3}, {1, 0, 1})}));
  const double nan = std::numeric_limits<double>::quiet_NaN();
  EXPECT_TRUE(gives(import_nodes(11, "y = Unique(a)", {floats({4}, {nan, 2, nan, 1})}), {floats({3}, {1, 2, nan})}));
}

TEST(NonMaxSuppression, SelectsNothingByDefault) {
  const Tensor box = floats({1, 1, 4}, {0, 0, 1, 1});
  const char* node = "y = NonMaxSuppression(a, b)";
  EXPECT_TRUE(gives(import_nodes(11, node, {box, floats({1, 1, 1}, {1})}), {integers({0, 3}, {})}));
  EXPECT_THAT(failure_of_nodes(11, node, {box, floats({1, 1, 2}, {1, 1})}), HasSubstr("do not fit"));
}

}  // namespace
}  // namespace gradloom::test
