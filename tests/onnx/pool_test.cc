#include "runs.h"

namespace gradloom::test {
namespace {

Snippet pooling(const std::string& node, const std::vector<double>& x) {
  return {"(x) => (y) { y = " + node + "(x) }", {floats({1, 1, std::ssize(x)}, x)}};
}

TEST(MaxPool, GivesATiesGradientToTheFirst) {
  EXPECT_TRUE(holds(pooling("MaxPool<kernel_shape = [3]>", {1, 5, 5}).gradient(), {0, 1, 0}));
}

TEST(MaxPool, CountsIndicesThroughTheWholeTensor) {
  const Snippet node = {"(x) => (i) { y, i = MaxPool<kernel_shape = [2]>(x) }",
                        {floats({2, 2, 2}, {1, 0, 0, 1, 0, 1, 1, 0})}};
  EXPECT_TRUE(holds(node.output(), {0, 3, 5, 6}));
}

TEST(MaxUnpool, UndoesAPoolingThatLeftARemainder) {
  const Snippet node = {R"((x, shape) => (y) {
    p, i = MaxPool<kernel_shape = [2], strides = [2]>(x)
    y = MaxUnpool<kernel_shape = [2], strides = [2]>(p, i, shape) })",
                        {floats({1, 2, 3}, {1, 2, 3, 6, 5, 4}), integers({3}, {1, 2, 3})}};
  EXPECT_TRUE(holds(node.output(), {0, 2, 0, 6, 0, 0}));
}

TEST(AveragePool, NeverCountsWhatCeilModeAdds) {
  const std::string node = "AveragePool<kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1";
  EXPECT_TRUE(holds(pooling(node + ">", {3, 6, 9, 12}).output(), {4.5, 9, 12}));
  EXPECT_TRUE(holds(pooling(node + ", count_include_pad = 1>", {3, 6, 9, 12}).output(), {3, 9, 6}));
}

TEST(AveragePool, SumsHalvesInFloat) {
  const Snippet node = {"(x) => (y) { y = AveragePool<kernel_shape = [4]>(x) }",
                        {filled({DType::kF16, {1, 1, 4}}, 32768)}};
  EXPECT_TRUE(holds(node.output(), {32768}));
}

TEST(LpPool, HasNoGradientAtZero) {
  EXPECT_TRUE(holds(pooling("LpPool<kernel_shape = [2], strides = [2]>", {0, 0, 3, -4}).gradient(), {0, 0, 0.6, -0.8}));
  EXPECT_TRUE(holds(pooling("GlobalLpPool<p = 1>", {3, -4}).output(), {7}));
}

}  // namespace
}  // namespace gradloom::test
