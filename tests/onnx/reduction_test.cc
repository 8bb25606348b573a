#include <cmath>

#include "onnx/runs.h"

namespace gradloom::test {
namespace {

Snippet reduction(const std::string& name, const std::vector<double>& x, DType dtype = DType::kF32) {
  return {"(x) => (y) { y = " + name + "(x) }", {vector_of(dtype, x)}};
}

TEST(ReductionImport, ExtremesShareTheGradientAmongTies) {
  EXPECT_TRUE(holds(reduction("ReduceMin", {3, 1, 2}).gradient(), {0, 1, 0}));
  EXPECT_TRUE(holds(reduction("ReduceMax", {3, 1, 3}).gradient(), {0.5, 0, 0.5}));
}

TEST(ReductionImport, NormsHaveNoGradientAtTheOrigin) {
  EXPECT_TRUE(holds(reduction("ReduceL1", {0, 0}).gradient(), {0, 0}));
  EXPECT_TRUE(holds(reduction("ReduceL2", {0, 0}).gradient(), {0, 0}));
}

TEST(ReductionImport, DoesNotOverflowOnTheWay) {
  EXPECT_TRUE(holds(reduction("ReduceLogSumExp", {1000, 1000}).output(), {1000.6931}));
  EXPECT_TRUE(holds(reduction("ReduceLogSumExp", {1000, 1000, -INFINITY}).gradient(), {0.5, 0.5, 0}));
  EXPECT_TRUE(holds(reduction("ReduceLogSumExp", {-INFINITY}).output(), {-INFINITY}));
  EXPECT_TRUE(holds(reduction("ReduceL2", {300, 400}, DType::kF16).output(), {500}));
}

TEST(ReductionImport, OnlyTheReductionIsSkippedWithoutAxes) {
  EXPECT_TRUE(holds(reduction("ReduceSumSquare<noop_with_empty_axes=1>", {2, -3}).output(), {4, 9}));
}

TEST(ReductionImport, RefusesAxesThatDoNotFit) {
  EXPECT_TRUE(reduction("ArgMax<axis=1>", {1}).fails_with("out of range"));
  EXPECT_TRUE(reduction("ArgMax", {}).fails_with("is empty"));
}

TEST(ReductionImport, CumProdsGradientIsRightAtZeros) {
  const Snippet product = {
      "(x, axis) => (y) { y = CumProd(x, axis) }", {floats({4}, {2, 0, 3, 0}), integers({}, {0})}, 26};
  EXPECT_TRUE(holds(product.gradient(), {1, 8, 0, 0}));
}

}  // namespace
}  // namespace gradloom::test
