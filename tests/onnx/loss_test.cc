#include "onnx/runs.h"

namespace gradloom::test {
namespace {

Snippet loss(const std::string& name, const Ints& labels) {
  return {"(x, labels) => (y) { y = " + name + "<ignore_index=-100>(x, labels) }",
          {zeros({DType::kF32, {3, 2}}), integers({3}, labels)}};
}

TEST(LossImport, TheMeanIsOverTheLabelsThatCount) {
  const Snippet mean = loss("SoftmaxCrossEntropyLoss", {0, -100, 1});
  EXPECT_TRUE(holds(mean.output(), {0.6931472}));
  EXPECT_TRUE(holds(mean.gradient(), {-0.25, 0.25, 0, 0, 0.25, -0.25}));
}

TEST(LossImport, ABatchWithNoValidLabelAddsNothing) {
  for (const char* name : {"SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"}) {
    EXPECT_TRUE(holds(loss(name, {-100, -100, -100}).output(), {0}));
    EXPECT_TRUE(holds(loss(name, {-100, -100, -100}).gradient(), std::vector<double>(6)));
  }
}

TEST(LossImport, ALabelThatIsNoClassFails) {
  for (const char* name : {"SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"}) {
    EXPECT_TRUE(loss(name, {0, -1, 0}).fails_with("out of range"));
    EXPECT_TRUE(loss(name, {0, 2, 0}).fails_with("out of range"));
  }
}

}  // namespace
}  // namespace gradloom::test
