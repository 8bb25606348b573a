#include "runs.h"

namespace gradloom::test {
namespace {

Snippet sampled(const std::string& attributes, const std::vector<double>& grid) {
  return {"(x, grid) => (y) { y = GridSample<align_corners = 1, " + attributes + ">(x, grid) }",
          {floats({1, 1, 3}, {1, 2, 4}), floats({1, std::ssize(grid), 1}, grid)}};
}

TEST(GridSample, HasNoGradientOnTheBorder) {
  EXPECT_TRUE(holds(sampled(R"(padding_mode = "border")", {-1, 0, 1, 3}).gradient(1), {0, 2, 0, 0}));
}

TEST(GridSample, ReflectsAnyDistance) {
  EXPECT_TRUE(holds(sampled(R"(padding_mode = "reflection")", {1.5, -2, 8.5}).output(), {3, 2, 3}));
}

TEST(GridSample, ReadsZerosFarOutside) {
  EXPECT_TRUE(holds(sampled(R"(mode = "cubic")", {-1e30, 1e30}).output(), {0, 0}));
}

// On a ramp, a bin's mean is its middle.
TEST(RoiAlign, SamplesEachBoxByItsSize) {
  const std::string text = "(x, boxes, images) => (y) { y = RoiAlign(x, boxes, images) }";
  const Tensors inputs = {floats({1, 1, 1, 6}, {0, 1, 2, 3, 4, 5}), floats({2, 4}, {1, 0, 5, 1, 1, 0, 2, 1}),
                          integers({2}, {0, 0})};
  EXPECT_TRUE(holds(Snippet{text, inputs, 16}.output(), {2.5, 1}));
  EXPECT_TRUE(holds(Snippet{text, inputs, 10}.output(), {3, 1.5}));
}

TEST(MaxRoiPool, TakesTheFirstMaximumAndZeroForAnEmptyBin) {
  const Snippet node = {"(x, boxes) => (y) { y = MaxRoiPool<pooled_shape = [1, 2]>(x, boxes) }",
                        {floats({1, 1, 2, 2}, {-3, -1, -1, -2}), floats({1, 5}, {0, 0, 0, 3, 1})}};
  EXPECT_TRUE(holds(node.output(), {-1, 0}));
  EXPECT_TRUE(holds(node.gradient(), {0, 1, 0, 0}));
}

}  // namespace
}  // namespace gradloom::test
