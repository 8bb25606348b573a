#include "onnx/runs.h"

namespace gradloom::test {
namespace {

Snippet activation(const std::string& name, const std::vector<double>& x) {
  return {"(x) => (y) { y = " + name + "(x) }", {vector_of(DType::kF32, x)}};
}

TEST(ActivationImport, KinksHavePyTorchsGradients) {
  EXPECT_TRUE(holds(activation("Relu", {0}).gradient(), {0}));
  EXPECT_TRUE(holds(activation("LeakyRelu<alpha=0.25>", {0}).gradient(), {0.25}));
  EXPECT_TRUE(holds(activation("Elu<alpha=2.0>", {0}).gradient(), {2}));
  EXPECT_TRUE(holds(activation("Celu<alpha=2.0>", {0}).gradient(), {1}));
  EXPECT_TRUE(holds(activation("Selu", {0}).gradient(), {1.7580993}));
  EXPECT_TRUE(holds(activation("HardSwish", {-3, 0, 3}).gradient(), {0, 0.5, 1}));
  EXPECT_TRUE(holds(activation("HardSigmoid<alpha=0.16666667>", {-3, 0, 3}).gradient(), {0, 1.0 / 6, 0}));
  EXPECT_TRUE(holds(activation("Shrink<bias=0.5>", {-0.5, 0.5, 1}).gradient(), {0, 0, 1}));
}

TEST(ActivationImport, LargeInputsDoNotOverflow) {
  EXPECT_TRUE(holds(activation("Softplus", {-200, 200}).output(), {0, 200}));
  EXPECT_TRUE(holds(activation("Softplus", {-200, 0, 200}).gradient(), {0, 0.5, 1}));
  EXPECT_TRUE(holds(activation("Mish", {-200, 0, 200}).gradient(), {0, 0.6, 1}));
  EXPECT_TRUE(holds(activation("Elu", {-200, 200}).gradient(), {0, 1}));
  EXPECT_TRUE(holds(Snippet{"(x) => (y) { y = Softplus(x) }", {vector_of(DType::kF16, {15})}}.output(), {15}));
}

TEST(ActivationImport, SoftmaxSpansTheTrailingAxesBeforeOpset13) {
  const std::string text = "(x) => (y) { y = Softmax<axis=1>(x) }";
  const Tensor x = floats({1, 2, 2}, {0, 0, 0, 0});
  EXPECT_TRUE(holds(Snippet{text, {x}, 12}.output(), {0.25, 0.25, 0.25, 0.25}));
  EXPECT_TRUE(holds(Snippet{text, {x}, 13}.output(), {0.5, 0.5, 0.5, 0.5}));
}

TEST(ActivationImport, MicrosoftsGelus) {
  const Tensors inputs = {floats({1}, {0.25}), floats({1}, {0.75})};
  EXPECT_TRUE(holds(Snippet{"(x, b) => (y) { y = com.microsoft.BiasGelu(x, b) }", inputs}.output(), {0.8413447}));
  EXPECT_TRUE(holds(Snippet{"(x, b) => (y) { y = com.microsoft.FastGelu(x, b) }", inputs}.output(), {0.841192}));
  EXPECT_TRUE(holds(activation("com.microsoft.Gelu", {1}).output(), {0.8413447}));
  EXPECT_TRUE(holds(activation("com.microsoft.QuickGelu", {1}).output(), {0.8457958}));
}

}  // namespace
}  // namespace gradloom::test
