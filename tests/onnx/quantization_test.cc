// Finite differences cannot check a straight-through estimate, so gradients are compared by value.

#include "onnx/runs.h"

namespace gradloom::test {
namespace {

// `middle` turns the levels q into the levels r. The scale is 0.5 and the zero point 2.
Snippet between_quantizers(const std::string& middle, const Tensor& x, const Tensor& w = floats({}, {0})) {
  return {"(x, s, z, w) => (y) { q = QuantizeLinear(x, s, z) " + middle + " y = DequantizeLinear(r, s, z) }",
          {x, floats({}, {0.5}), filled({DType::kU8, {}}, 2), w}};
}

TEST(QuantizationImport, TheGradientPassesWhereNoLevelSaturates) {
  const Snippet pair = between_quantizers("r = Identity(q)", floats({5}, {-2, -1.2, 0.3, 126.7, 127}));
  EXPECT_TRUE(holds(pair.output(), {-1, -1, 0.5, 126.5, 126.5}));
  EXPECT_TRUE(holds(pair.gradient(), {0, 1, 1, 1, 0}));
}

TEST(QuantizationImport, TheGradientFollowsLevelsThatAreMoved) {
  const Snippet moved = between_quantizers("t = Transpose(q) c = Concat<axis=0>(t, t) r = Gather(c, w)",
                                           floats({1, 3}, {1, 2, 3}), integers({3}, {0, 2, 5}));
  EXPECT_TRUE(holds(moved.output(), {1, 3, 3}));
  EXPECT_TRUE(holds(moved.gradient(), {1, 0, 2}));
  const Snippet pooled = between_quantizers("r = MaxPool<kernel_shape=[2]>(q)", floats({1, 1, 3}, {1, 3, 2}));
  EXPECT_TRUE(holds(pooled.output(), {3, 3}));
  EXPECT_TRUE(holds(pooled.gradient(), {0, 2, 0}));
}

TEST(QuantizationImport, TheGradientPassesThroughQLinearProducts) {
  const std::vector<double> levels = {4, 8};  // the weights 1 and 3
  const Snippet matmul = between_quantizers("r = QLinearMatMul(q, s, z, w, s, z, s, z)", floats({1, 2}, {1.1, 2}),
                                            from_doubles({DType::kU8, {2, 1}}, levels));
  const Snippet conv = between_quantizers("r = QLinearConv(q, s, z, w, s, z, s, z)", floats({1, 1, 2}, {1.1, 2}),
                                          from_doubles({DType::kU8, {1, 1, 2}}, levels));
  for (const Snippet& product : {matmul, conv}) {
    EXPECT_TRUE(holds(product.output(), {7}));
    EXPECT_TRUE(holds(product.gradient(), {1, 3}));
  }
}

TEST(QuantizationImport, FrozenLevelsPassTheGradientToActivations) {
  const Snippet layer = {"(x, w, s) => (y) { v = DequantizeLinear<axis=0>(w, s) y = MatMul(x, v) }",
                         {floats({2}, {1, 1}), from_ints({DType::kI8, {2, 1}}, {4, -8}), floats({2}, {0.5, 0.125})}};
  EXPECT_TRUE(holds(layer.gradient(), {2, -1}));
}

TEST(QuantizationImport, TheGradientPassesThroughADynamicallyQuantizedLayer) {
  const Snippet layer = {R"((x, w) => (y) {
                           q, s, z = DynamicQuantizeLinear(x)
                           sums = MatMulInteger(q, w, z)
                           real = Cast<to=1>(sums)
                           y = Mul(real, s)
                         })",
                         {floats({1, 3}, {-27.5, 10, 100}), from_ints({DType::kI8, {3, 1}}, {2, -3, 1})}};
  EXPECT_TRUE(holds(layer.output(), {15}));
  EXPECT_TRUE(holds(layer.gradient(), {2, -3, 1}));
}

TEST(QuantizationImport, APlainCastToIntegersEndsTheGradient) {
  const Snippet cast = {"(x) => (y) { i = Cast<to=2>(x) y = Cast<to=1>(i) }", {floats({1}, {1.5})}};
  EXPECT_TRUE(holds(cast.gradient(), {0}));
}

TEST(QuantizationImport, SumsPastTheReachOfFloatsAreExact) {
  const Snippet product = {"(x) => (y) { y = MatMulInteger(x, x) }", {filled({DType::kU8, {1001}}, 255)}};
  EXPECT_EQ(to_ints(product.output()), Ints{int64_t{1001} * 255 * 255});
}

TEST(QuantizationImport, TheLastBlockMayBeShort) {
  const Tensors inputs = {vector_of(DType::kI8, {1, 2, 3}), floats({2}, {1, 10})};
  const auto blocks = [&](int size) {
    return Snippet{strf("(q, s) => (y) {{ y = DequantizeLinear<axis=0, block_size={}>(q, s) }}", size), inputs};
  };
  EXPECT_TRUE(holds(blocks(2).output(), {1, 2, 30}));
  EXPECT_TRUE(blocks(3).fails_with("does not fit blocks"));
  EXPECT_TRUE(blocks(-1).fails_with("block size"));
}

}  // namespace
}  // namespace gradloom::test
