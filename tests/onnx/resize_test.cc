#include "ops/indexing.h"
#include "runs.h"

namespace gradloom::test {
namespace {

Snippet scaled(const std::string& node, const std::vector<double>& x, double scale, int opset) {
  const std::string operands = opset < 11 ? "(x, s)" : R"((x, "", s))";
  return {"(x, s) => (y) { y = " + node + operands + " }", {vector_of(DType::kF32, x), floats({1}, {scale})}, opset};
}

TEST(Resize, RepeatsWithoutAGather) {
  const Snippet node = {R"((x, s) => (y) { y = Resize(x, "", s) })",
                        {floats({1, 1, 2, 2}, {1, 2, 3, 4}), floats({4}, {1, 1, 2, 2})}};
  EXPECT_TRUE(holds(node.gradient(), {4, 4, 4, 4}));
  EXPECT_TRUE(std::ranges::none_of(node.imported().graph.nodes, [](const Node& made) { return made.is(op::kGather); }));
}

TEST(Resize, IsAsymmetricBeforeOpset11) {
  const Snippet attribute = {
      R"((x) => (y) { y = Upsample<mode = "linear", scales = [2.0]>(x) })", {floats({2}, {0, 4})}, 7};
  EXPECT_TRUE(holds(attribute.output(), {0, 2, 4, 4}));
  EXPECT_TRUE(holds(scaled("Upsample", {1, 2}, 1.5, 9).output(), {1, 1, 2}));
  EXPECT_TRUE(holds(scaled("Resize", {0, 1, 2, 3, 4}, 0.6, 10).output(), {0, 2, 4}));
  EXPECT_TRUE(holds(scaled(R"(Resize<mode = "linear">)", {0, 4}, 2, 13).output(), {0, 1, 3, 4}));
}

TEST(Resize, TakesAScaleAsItWasMeant) {
  EXPECT_EQ(scaled("Resize", std::vector<double>(10), 0.7, 13).output().shape(), Shape{7});
}

TEST(Resize, RoundsIntegers) {
  const Snippet node = {R"((x, s) => (y) { y = Resize<mode = "linear">(x, "", s) })",
                        {vector_of(DType::kU8, {0, 255}), floats({1}, {2})}};
  EXPECT_TRUE(holds(node.output(), {0, 64, 191, 255}));
}

TEST(Resize, RefusesMalformedSettings) {
  EXPECT_TRUE(scaled("Resize", {1}, 0, 13).fails_with("should be positive"));
  EXPECT_TRUE(scaled("Resize", {1}, 1e30, 13).fails_with("out of range"));
  EXPECT_TRUE(scaled(R"(Resize<mode = "area">)", {1}, 2, 13).fails_with("'area' is unknown"));
}

}  // namespace
}  // namespace gradloom::test
