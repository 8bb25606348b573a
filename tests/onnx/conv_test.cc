#include "runs.h"

namespace gradloom::test {
namespace {

Tensor row(const std::vector<double>& values) { return floats({1, 1, std::ssize(values)}, values); }

Snippet convolution(const std::string& node, const std::vector<double>& x, const std::vector<double>& w) {
  return {"(x, w) => (y) { y = " + node + "(x, w) }", {row(x), row(w)}};
}

TEST(Conv, PutsOddPaddingWhereAutoPadSays) {
  EXPECT_TRUE(holds(convolution(R"(Conv<auto_pad = "SAME_UPPER">)", {1, 2, 3}, {1, 10}).output(), {21, 32, 3}));
  EXPECT_TRUE(holds(convolution(R"(Conv<auto_pad = "SAME_LOWER">)", {1, 2, 3}, {1, 10}).output(), {10, 21, 32}));
  EXPECT_TRUE(holds(convolution(R"(Conv<auto_pad = "SAME_UPPER", dilations = [2]>)", {1, 2, 3}, {1, 10}).output(),
                    {20, 31, 2}));
}

TEST(Conv, RefusesMalformedWindows) {
  EXPECT_TRUE(convolution("Conv<strides = [0]>", {1}, {1}).fails_with("strides"));
  EXPECT_TRUE(convolution("Conv<pads = [1]>", {1}, {1}).fails_with("should have 2 entries"));
  EXPECT_TRUE(convolution("Conv<kernel_shape = [2]>", {1}, {1}).fails_with("kernel_shape"));
  EXPECT_TRUE(convolution("Conv<group = 0>", {1}, {1}).fails_with("groups"));
}

TEST(ConvTranspose, HasBothGradients) {
  const Snippet node = {"(x, w) => (y) { y = ConvTranspose(x, w) }",
                        {floats({1, 1, 1, 1}, {2}), floats({1, 1, 2, 2}, {1, 2, 3, 4})}};
  EXPECT_TRUE(holds(node.gradient(0), {10}));
  EXPECT_TRUE(holds(node.gradient(1), {2, 2, 2, 2}));
}

TEST(ConvTranspose, FillsWhatNoWindowReachesWithZeros) {
  EXPECT_TRUE(holds(convolution("ConvTranspose<dilations = [2], output_padding = [1]>", {1, 2}, {1, 10}).output(),
                    {1, 2, 10, 20, 0}));
  EXPECT_TRUE(holds(convolution(R"(ConvTranspose<strides = [2], auto_pad = "SAME_UPPER">)", {1, 2}, {3}).output(),
                    {3, 0, 6, 0}));
}

TEST(FusedConv, AddsBeforeItsActivation) {
  const Snippet node = {R"((x, w, z) => (y) {
    y = com.microsoft.FusedConv<activation = "Clip", activation_params = [0.0, 5.0]>(x, w, "", z) })",
                        {row({-1, 1, 3}), row({2}), row({1, 1, 1})}};
  EXPECT_TRUE(holds(node.output(), {0, 3, 5}));
}

TEST(DeformConv, InterpolatesTowardsZeroOutsideTheImage) {
  const Snippet node = {"(x, w, offset) => (y) { y = DeformConv(x, w, offset) }",
                        {row({2, 6}), row({1}), row({0.25, 0.5})}};
  EXPECT_TRUE(holds(node.output(), {3, 3}));
  EXPECT_TRUE(holds(node.gradient(2), {4, -6}));
}

}  // namespace
}  // namespace gradloom::test
