#include "runs.h"

namespace gradloom::test {
namespace {

using testing::HasSubstr;

ImportedCase padded(const char* mode, int64_t before, int64_t after) {
  return import_nodes(19, strf(R"(y = Pad<mode = "{}">(a, b))", mode),
                      {floats({3}, {1, 2, 3}), integers({2}, {before, after})});
}

TEST(Pad, TakesAttributesBeforeOpset11) {
  EXPECT_TRUE(
      gives(import_nodes(7, "y = Pad<pads = [1, -1], value = 9.0>(a)", {floats({2}, {1, 2})}), {floats({2}, {9, 1})}));
}

TEST(Pad, RepeatsAsNumPyDoesBeyondTheLength) {
  EXPECT_TRUE(gives(padded("reflect", 5, 1), {floats({9}, {2, 1, 2, 3, 2, 1, 2, 3, 2})}));
  EXPECT_TRUE(gives(padded("wrap", 4, 1), {floats({8}, {3, 1, 2, 3, 1, 2, 3, 1})}));
  EXPECT_TRUE(has_gradients(padded("reflect", 5, 1), {floats({3}, {2, 5, 2})}));
}

TEST(Pad, CropsBeforeItRepeats) {
  EXPECT_TRUE(gives(padded("wrap", -1, 1), {floats({3}, {2, 3, 2})}));
  EXPECT_TRUE(gives(padded("edge", 1, -1), {floats({3}, {1, 1, 2})}));
  EXPECT_TRUE(gives(padded("constant", -5, 4), {floats({2}, {0, 0})}));
  EXPECT_TRUE(gives(padded("constant", 4, -5), {floats({2}, {0, 0})}));
}

TEST(Pad, RefusesWhatCannotBe) {
  EXPECT_THROW(padded("constant", -2, -2), Error);
  EXPECT_THROW(padded("constant", INT64_MAX, INT64_MAX), Error);
  EXPECT_THROW(padded("edge", -3, 1), Error);
  EXPECT_THROW(padded("mirror", 1, 1), Error);
  EXPECT_THAT(failure_of_nodes(7, "y = Pad<pads = [1]>(a)", {floats({1}, {1})}), HasSubstr("1 pads for 1 axes"));
}

TEST(Trilu, DropsWhatItBlanksEvenIfInfinite) {
  const double infinity = std::numeric_limits<double>::infinity();
  EXPECT_TRUE(
      gives(import_nodes(14, "y = Trilu(a)", {floats({2, 2}, {1, 2, -infinity, 4})}), {floats({2, 2}, {1, 2, 0, 4})}));
}

}  // namespace
}  // namespace gradloom::test
