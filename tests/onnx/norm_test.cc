#include "runs.h"

namespace gradloom::test {
namespace {

TEST(LayerNormalization, DifferentiatesWithOneOutput) {
  const Snippet node = {R"((x, scale, pick) => (y) {
    unit = LayerNormalization<epsilon = 1e-12>(x, scale)
    y = Mul(unit, pick) })",
                        {floats({1, 3}, {1, 2, 3}), floats({3}, {1, 1, 1}), floats({3}, {1, 0, 0})}};
  EXPECT_TRUE(holds(node.gradient(), {0.204124, -0.408248, 0.204124}));
}

TEST(LayerNormalization, TakesAScaleThatDiffersByRow) {
  const Snippet node = {"(x, scale) => (y) { y = LayerNormalization<epsilon = 0.0>(x, scale) }",
                        {floats({2, 2}, {0, 2, 8, 4}), floats({2, 1}, {2, 3})}};
  EXPECT_TRUE(holds(node.output(), {-2, 2, 3, -3}));
}

TEST(GroupNormalization, ScalesGroupsBeforeOpset21AndChannelsAfter) {
  const std::string text = "(x, s) => (y) { y = GroupNormalization<num_groups = 2, epsilon = 0.0>(x, s, s) }";
  const Tensor x = floats({1, 4, 1}, {0, 2, 8, 4});
  EXPECT_TRUE(holds(Snippet{text, {x, floats({2}, {1, 2})}, 18}.output(), {0, 2, 4, 0}));
  EXPECT_TRUE(holds(Snippet{text, {x, floats({4}, {1, 2, 3, 4})}, 21}.output(), {0, 4, 6, 0}));
  EXPECT_TRUE((Snippet{text, {x, floats({2}, {1, 2})}, 21}.fails_with("should have 4 entries")));
}

TEST(LpNormalization, LeavesZerosAlone) {
  const Snippet node = {"(x) => (y) { y = LpNormalization(x) }", {floats({2, 2}, {0, 0, 3, 4})}};
  EXPECT_TRUE(holds(node.output(), {0, 0, 0.6, 0.8}));
  EXPECT_TRUE(holds(node.gradient(), {0, 0, 0.032, -0.024}));
}

TEST(MeanVarianceNormalization, SurvivesALargeMean) {
  const Snippet node = {"(x) => (y) { y = MeanVarianceNormalization<axes = [0]>(x) }", {floats({2}, {1e6, 1e6 + 2})}};
  EXPECT_TRUE(holds(node.output(), {-1, 1}));
}

TEST(LRN, ReachesFurtherForwardWhenItsSizeIsEven) {
  const Snippet node = {"(x) => (y) { y = LRN<size = 2, alpha = 2.0, beta = 1.0, bias = 0.0>(x) }",
                        {floats({1, 2, 1}, {1, 2})}};
  EXPECT_TRUE(holds(node.output(), {0.2, 0.5}));
}

TEST(SkipLayerNormalization, NormalisesAndGivesTheSum) {
  const Tensors inputs = {floats({1, 1, 2}, {1, 5}), floats({2}, {1, 1})};
  const std::string nodes = R"({ y, "", "", sum = com.microsoft.SkipLayerNormalization(x, x, v, v, v) })";
  EXPECT_TRUE(holds(Snippet{"(x, v) => (y) " + nodes, inputs}.output(), {0, 2}));
  EXPECT_TRUE(holds(Snippet{"(x, v) => (sum) " + nodes, inputs}.output(), {3, 11}));
  const Snippet mean = {"(x, v) => (mean) { y, mean = com.microsoft.SkipLayerNormalization(x, x, v) }", inputs};
  EXPECT_TRUE(mean.fails_with("mean and inv_std_var"));
}

TEST(SimplifiedLayerNormalization, DoesNotCentre) {
  const Tensors inputs = {floats({1, 1, 2}, {1, 7}), floats({2}, {1, 2})};
  for (const std::string node :
       {"SimplifiedLayerNormalization(x, s)", "com.microsoft.SkipSimplifiedLayerNormalization(x, x, s)"}) {
    EXPECT_TRUE(holds(Snippet{"(x, s) => (y) { y = " + node + " }", inputs}.output(), {0.2, 2.8}));
  }
}

TEST(EmbedLayerNormalization, AddsPositionsAndCountsTheMask) {
  const Tensors inputs = {from_ints({DType::kI32, {1, 2}}, {1, 0}), floats({2, 2}, {0, 1, 4, 0}),
                          floats({2, 2}, {0, 1, 0, 2}), floats({2}, {1, 1})};
  const std::string nodes =
      R"({ y, n = com.microsoft.EmbedLayerNormalization(ids, "", words, places, "", v, v, ids) })";
  EXPECT_TRUE(holds(Snippet{"(ids, words, places, v) => (y) " + nodes, inputs}.output(), {2, 0, 0, 2}));
  EXPECT_TRUE(holds(Snippet{"(ids, words, places, v) => (n) " + nodes, inputs}.output(), {1}));
}

}  // namespace
}  // namespace gradloom::test
