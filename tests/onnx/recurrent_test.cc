#include "runs.h"

namespace gradloom::test {
namespace {

// h = x + 2 h, for two samples that both read 1, 2, 3. The second is two steps long.
Snippet doubling(const std::string& output, const std::string& attributes) {
  return {"(x, w, r, lengths) => (" + output + ") { y, h = RNN<" + attributes + R"(>(x, w, r, "", lengths) })",
          {floats({3, 2, 1}, {1, 1, 2, 2, 3, 3}), floats({1, 1, 1}, {1}), floats({1, 1, 1}, {2}),
           from_ints({DType::kI32, {2}}, {3, 2})}};
}

TEST(RNN, StopsAtEachSamplesLength) {
  const std::string linear = R"(activations = ["Affine"])";
  EXPECT_TRUE(holds(doubling("y", linear).output(), {1, 1, 4, 4, 11, 0}));
  EXPECT_TRUE(holds(doubling("h", linear).output(), {11, 4}));
  EXPECT_TRUE(holds(doubling("h", linear).gradient(), {4, 2, 2, 1, 1, 0}));
  EXPECT_TRUE(holds(doubling("y", linear + R"(, direction = "reverse")").output(), {17, 5, 8, 2, 3, 0}));
}

TEST(RNN, ClipsBeforeItsActivation) {
  const Snippet node = doubling("h", R"(activations = ["Affine"], activation_alpha = [10.0], clip = 3.0)");
  EXPECT_TRUE(holds(node.output(), {30, 30}));
}

TEST(RNN, RefusesMalformedAttributes) {
  EXPECT_TRUE(doubling("y", R"(activations = ["Mish"])").fails_with("'mish' is unknown"));
  EXPECT_TRUE(doubling("y", R"(direction = "bidirectional")").fails_with("for each direction"));
  EXPECT_TRUE(doubling("y", "hidden_size = 2").fails_with("hidden_size"));
}

// Both gates are a half, and the candidate's recurrent bias is 4.
TEST(GRU, ResetsItsBiasOnlyIfLinearBeforeReset) {
  const auto last_state = [](int late) {
    const std::string node = strf(R"(GRU<linear_before_reset = {}, activations = ["Sigmoid", "Relu"]>)", late);
    return Snippet{"(x, w, b) => (y) { y = " + node + "(x, w, w, b) }",
                   {floats({1, 1, 1}, {0}), floats({1, 3, 1}, {0, 0, 0}), floats({1, 6}, {0, 0, 0, 0, 0, 4})}}
        .output();
  };
  EXPECT_TRUE(holds(last_state(0), {2}));
  EXPECT_TRUE(holds(last_state(1), {1}));
}

TEST(LSTM, HasAsManyNodesAtAnyLength) {
  const auto nodes = [](int64_t length) {
    const Snippet node = {R"((x, w) => (y) { y = LSTM<direction = "bidirectional">(x, w, w) })",
                          {zeros({DType::kF32, {length, 2, 3}}), zeros({DType::kF32, {2, 12, 3}})}};
    return node.imported().graph.nodes.size();
  };
  EXPECT_EQ(nodes(2), nodes(1000));
}

}  // namespace
}  // namespace gradloom::test
