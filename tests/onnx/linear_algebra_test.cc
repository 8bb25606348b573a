#include "onnx/runs.h"

namespace gradloom::test {
namespace {

TEST(ProductImport, AWeightsGradientSumsOverTheBatch) {
  const Snippet product = {"(x, w) => (y) { y = MatMul(x, w) }",
                           {filled({DType::kF32, {3, 2, 3}}, 1), floats({3, 1}, {1, 2, 3})}};
  EXPECT_TRUE(holds(product.gradient(1), {6, 6, 6}));
}

TEST(ProductImport, GemmsAddendMayNotWidenTheResult) {
  const Tensors inputs = {floats({1, 1}, {1}), floats({2, 1}, {1, 2})};
  EXPECT_TRUE((Snippet{"(a, c) => (y) { y = Gemm(a, a, c) }", inputs}.fails_with("cannot be broadcast")));
}

TEST(ProductImport, MicrosoftsFusions) {
  const Tensors inputs = {floats({2, 2}, {1, 2, 3, -4}), floats({2, 1}, {1, 1})};
  const Snippet matmul = {"(a, b) => (y) { y = com.microsoft.FusedMatMul<transA=1, alpha=0.5>(a, b) }", inputs};
  EXPECT_TRUE(holds(matmul.output(), {2, -1}));
  const Snippet gemm = {
      R"((a, b) => (y) { y = com.microsoft.FusedGemm<activation="LeakyRelu", activation_alpha=0.25>(a, b) })", inputs};
  EXPECT_TRUE(holds(gemm.output(), {3, -0.25}));
}

Snippet determinant(const Tensor& x) { return {"(x) => (y) { y = Det(x) }", {x}}; }

TEST(DetImport, PivotsPastZeros) {
  EXPECT_TRUE(holds(determinant(floats({3, 3}, {0, 2, 0, 0, 0, 3, 4, 0, 0})).output(), {24}));
  EXPECT_TRUE(holds(determinant(floats({2, 2}, {0, 2, 3, 0})).output(), {-6}));
}

TEST(DetImport, TheGradientOfASingularMatrixIsItsCofactors) {
  EXPECT_TRUE(holds(determinant(floats({2, 2}, {1, 2, 2, 4})).gradient(), {4, -2, -2, 1}));
  EXPECT_TRUE(holds(determinant(floats({3, 3}, {0, 1, 2, 0, 3, 4, 0, 5, 7})).gradient(), {1, 0, 0, 3, 0, 0, -2, 0, 0}));
  EXPECT_TRUE(holds(determinant(filled({DType::kF32, {3, 3}}, 1)).gradient(), std::vector<double>(9)));
}

Snippet einsum(const std::string& equation, const Tensor& a, const Tensor& b) {
  return {"(a, b) => (y) { y = Einsum<equation=\"" + equation + "\">(a, b) }", {a, b}};
}

TEST(EinsumImport, BroadcastsTakesDiagonalsAndOrdersImplicitResults) {
  const Tensor matrix = floats({2, 2}, {1, 2, 3, 4});
  const Tensor vector = floats({2}, {1, 10});
  EXPECT_TRUE(holds(einsum("ii,i", matrix, vector).output(), {41}));
  EXPECT_TRUE(holds(einsum("ii,i", matrix, vector).gradient(), {1, 0, 0, 10}));
  EXPECT_TRUE(holds(einsum("b,a", floats({2}, {1, 2}), vector).output(), {1, 2, 10, 20}));
  EXPECT_TRUE(holds(einsum("...i, ...i -> ...", matrix, floats({1, 2}, {1, 10})).output(), {21, 43}));
}

TEST(EinsumImport, RefusesMalformedEquations) {
  const Tensor x = floats({2}, {1, 2});
  EXPECT_TRUE(einsum("i", x, x).fails_with("1 terms for 2 inputs"));
  EXPECT_TRUE(einsum("ij,i", x, x).fails_with("does not fit"));
  EXPECT_TRUE(einsum("i,i->k", x, x).fails_with("result's labels"));
  EXPECT_TRUE(einsum("i,i->ii", x, x).fails_with("result's labels"));
  EXPECT_TRUE(einsum("i,......", x, x).fails_with("no letter"));
  EXPECT_TRUE(einsum("i,i", x, floats({3}, {1, 2, 3})).fails_with("do not broadcast"));
}

}  // namespace
}  // namespace gradloom::test
