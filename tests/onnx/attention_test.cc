#include "ops/attention.h"

#include "runs.h"

namespace gradloom::test {
namespace {

// With queries of zero, attention is the mean of the values that a query sees.
Snippet averaging(const std::string& node, const Tensor& extra, int opset = 23) {
  return {"(zero, v, extra) => (y) { y = " + node + " }",
          {floats({1, 3, 1}, {0, 0, 0}), floats({1, 3, 1}, {2, 4, 9}), extra},
          opset};
}

Tensor lengths(const Shape& shape, const Ints& values) { return from_ints({DType::kI32, shape}, values); }

TEST(AttentionImport, IsTheCompositeWithMasks) {
  const Snippet node = averaging("Attention<q_num_heads = 1, kv_num_heads = 1, is_causal = 1>(zero, v, v, extra)",
                                 from_ints({DType::kBool, {3}}, {1, 0, 1}));
  EXPECT_TRUE(holds(node.output(), {2, 2, 5.5}));
  EXPECT_TRUE(
      std::ranges::any_of(node.imported().graph.nodes, [](const Node& made) { return made.is(op::kAttention); }));
}

TEST(AttentionImport, AQueryThatSeesNothingGivesZeros) {
  for (const std::string softcap : {"0.0", "5.0"}) {
    const Snippet node =
        averaging("Attention<q_num_heads = 1, kv_num_heads = 1, softcap = " + softcap + ">(zero, v, v, extra)",
                  from_ints({DType::kBool, {3, 1}}, {1, 0, 1}));
    EXPECT_TRUE(holds(node.output(), {5, 0, 5}));
    EXPECT_TRUE(holds(node.gradient(), {26.0 / 3, 0, 26.0 / 3}));
    EXPECT_TRUE(holds(node.gradient(1), {2.0 / 3, 2.0 / 3, 2.0 / 3}));
  }
}

TEST(MultiHeadAttention, ReadsEachFormOfMask) {
  const std::string node = R"(com.microsoft.MultiHeadAttention<num_heads = 1>(zero, v, v, "", extra))";
  EXPECT_TRUE(holds(averaging(node, lengths({1}, {2})).output(), {3, 3, 3}));
  EXPECT_TRUE(holds(averaging(node, lengths({2}, {3, 1})).output(), {6.5, 6.5, 6.5}));
  EXPECT_TRUE(holds(averaging(node, lengths({1, 3}, {1, 0, 1})).output(), {5.5, 5.5, 5.5}));
  EXPECT_TRUE(averaging(node, lengths({5}, {3, 0, 3, 0, 3})).fails_with("is not supported"));
}

TEST(MicrosoftAttention, ProjectsAndLooksBack) {
  const Tensor weights = floats({1, 3}, {0, 1, 2});
  const Snippet node = averaging("com.microsoft.Attention<num_heads = 1, unidirectional = 1>(v, extra)", weights);
  EXPECT_TRUE(holds(node.output(), {4, 6, 10}));
  EXPECT_TRUE(
      averaging("com.microsoft.Attention<num_heads = 1, do_rotary = 1>(v, extra)", weights).fails_with("do_rotary"));
}

TEST(GroupQueryAttention, AppendsAtEachSamplesOwnLength) {
  const auto output = [](const std::string& name, int window) {
    const std::string node =
        strf("com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, local_window_size = {}>", window);
    return Snippet{"(q, v, past, last, total) => (" + name + ") { y, keys, values = " + node +
                       "(q, v, v, past, past, last, total) }",
                   {zeros({DType::kF32, {2, 1, 2}}), floats({2, 1, 1}, {9, 7}), floats({2, 1, 2, 1}, {2, 4, 1, 100}),
                    lengths({2}, {2, 1}), lengths({}, {3})}}
        .output();
  };
  EXPECT_TRUE(holds(output("values", -1), {2, 4, 9, 1, 7, 0}));
  EXPECT_TRUE(holds(output("y", -1), {5, 5, 4, 4}));
  EXPECT_TRUE(holds(output("y", 2), {6.5, 6.5, 4, 4}));
}

TEST(GroupQueryAttention, LooksAheadUnlessItIsCausal) {
  const auto output = [](int causal) {
    return Snippet{strf(R"((zero, v, last, total) => (y) {{ y = com.microsoft.GroupQueryAttention<
                           num_heads = 1, kv_num_heads = 1, causal = {}>(zero, v, v, "", "", last, total) }})",
                        causal),
                   {floats({1, 3, 1}, {0, 0, 0}), floats({1, 3, 1}, {2, 4, 9}), lengths({1}, {2}), lengths({}, {3})}}
        .output();
  };
  EXPECT_TRUE(holds(output(1), {2, 3, 5}));
  EXPECT_TRUE(holds(output(0), {5, 5, 5}));
}

// Position 1 turns by a quarter, and position 2 by a half.
TEST(MicrosoftRotaryEmbedding, CountsOnFromASinglePosition) {
  const Snippet node = {
      "(x, first, c, s) => (y) { y = com.microsoft.RotaryEmbedding(x, first, c, s) }",
      {floats({1, 2, 2}, {1, 2, 3, 4}), integers({1}, {1}), floats({3, 1}, {1, 0, -1}), floats({3, 1}, {0, 1, 0})}};
  EXPECT_TRUE(holds(node.output(), {-2, 1, -3, -4}));
}

}  // namespace
}  // namespace gradloom::test
