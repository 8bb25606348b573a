#include <cmath>

#include "onnx/runs.h"

namespace gradloom::test {
namespace {

Snippet ml(const std::string& node, const Tensor& x) { return {"(x) => (y) { y = ai.onnx.ml." + node + "(x) }", {x}}; }

TEST(ClassicalMlImport, Preprocesses) {
  EXPECT_TRUE(holds(ml("Scaler<offset=[1.0, 2.0], scale=[10.0]>", integers({1, 2}, {2, 4})).output(), {10, 20}));
  const Snippet imputer =
      ml("Imputer<imputed_value_floats=[5.0, 6.0], replaced_value_float=nan>", floats({1, 2}, {1, NAN}));
  EXPECT_TRUE(holds(imputer.output(), {1, 6}));
  const Tensor rows = floats({2, 2}, {3, -4, 0, 0});
  EXPECT_TRUE(holds(ml(R"(Normalizer<norm="MAX">)", rows).output(), {1, -4.0 / 3, 0, 0}));
  EXPECT_TRUE(holds(ml(R"(Normalizer<norm="L1">)", rows).output(), {3.0 / 7, -4.0 / 7, 0, 0}));
  EXPECT_TRUE(holds(ml(R"(Normalizer<norm="L2">)", rows).output(), {0.6, -0.8, 0, 0}));
}

TEST(ClassicalMlImport, InputsOverrideALinearModelsAttributes) {
  const std::string regressor = "LinearRegressor<coefficients=[1.0, 10.0], intercepts=[100.0]>";
  const Tensor x = floats({1, 2}, {2, 3});
  EXPECT_TRUE(holds(ml(regressor, x).output(), {132}));
  const Snippet trained = {"(x, w, b) => (y) { y = ai.onnx.ml." + regressor + "(x, w, b) }",
                           {x, floats({2}, {1, 1}), floats({1}, {1})}};
  EXPECT_TRUE(holds(trained.output(), {6}));
  EXPECT_TRUE(holds(trained.gradient(1), {2, 3}));
  EXPECT_TRUE(holds(trained.gradient(2), {1}));
}

Snippet classifier(const std::string& attributes, const std::string& output) {
  return {strf(R"((x) => ({}) {{
                 label, scores = ai.onnx.ml.LinearClassifier<coefficients=[-1.0, 1.0], {}>(x)
                 zipped = ai.onnx.ml.ZipMap(scores)
               }})",
               output, attributes),
          {floats({1, 1}, {1})}};
}

TEST(ClassicalMlImport, Classifies) {
  const std::string logistic = R"(classlabels_ints=[7, 3], post_transform="LOGISTIC")";
  EXPECT_TRUE(holds(classifier(logistic, "label").output(), {3}));
  EXPECT_TRUE(holds(classifier(logistic, "zipped").output(), {0.2689414, 0.7310586}));
  EXPECT_TRUE(classifier(R"(classlabels_ints=[7, 3], post_transform="PROBIT")", "zipped").fails_with("'PROBIT'"));
}

TEST(ClassicalMlImport, StringLabelsAreRefusedOnlyWhenNeeded) {
  const std::string strings = R"(classlabels_strings=["no", "yes"])";
  EXPECT_TRUE(holds(classifier(strings, "zipped").output(), {-1, 1}));
  EXPECT_TRUE(classifier(strings, "label").fails_with("labels are strings"));
}

}  // namespace
}  // namespace gradloom::test
