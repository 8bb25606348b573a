// A NaN or an infinity in each input in turn. The tuned back end must put them where the reference, which runs each
// node by its plain formula, does.
#include "runs.h"
#include "support/tuned.h"

namespace gradloom::test {
namespace {

Tensors drawn(const std::vector<Shape>& shapes, int seed = 1) {
  std::mt19937 random(seed);
  Tensors tensors;
  for (const Shape& shape : shapes) tensors.push_back(random_tensor({DType::kF32, shape}, random));
  return tensors;
}

using Faults = std::vector<float>;
const Faults kFaults = {NAN, INFINITY, -INFINITY};

// Calls `work` with the first, a middle and the last element of each of the first `count` tensors spoilt.
template <class Work>
void for_each_fault(const Tensors& tensors, size_t count, const Faults& faults, const Work& work) {
  for (size_t i = 0; i < count; ++i) {
    for (const int64_t element : {int64_t{0}, tensors[i].size() * 3 / 7, tensors[i].size() - 1}) {
      for (const float value : faults) {
        SCOPED_TRACE(strf("{} at {} of tensor {}", value, element, i));
        Tensors spoilt = tensors;
        spoilt[i] = tensors[i].clone();
        spoilt[i].data<float>()[element] = value;
        work(spoilt);
      }
    }
  }
}

// The settings come after the inputs, and stay as they are.
void expect_plain_outputs(const std::string& nodes, const std::vector<Shape>& shapes, const Tensors& settings = {}) {
  SCOPED_TRACE(nodes);
  const ImportedCase imported = import_nodes(23, nodes, chain(drawn(shapes), settings));
  for_each_fault(imported.inputs, shapes.size(), kFaults, [&](const Tensors& inputs) {
    EXPECT_TRUE(all_close(run_tuned(imported.graph, inputs), reference::evaluate(imported.graph, inputs), 1e-4, 1e-5));
  });
}

// The output's gradient is spoilt too.
void expect_plain_gradients(const std::string& nodes, const std::vector<Shape>& shapes, const Tensors& settings = {},
                            const Faults& faults = kFaults) {
  SCOPED_TRACE(nodes);
  ImportedCase imported = import_nodes(23, nodes, chain(drawn(shapes), settings));
  imported.wrt.assign(imported.inputs.size(), false);
  std::fill_n(imported.wrt.begin(), shapes.size(), true);
  const Graph plain = gradient_graph(imported.graph, imported.wrt);
  const Tensors dy = drawn({imported.graph.type(imported.graph.outputs[0]).shape}, 2);
  for_each_fault(chain(dy, imported.inputs), 1 + shapes.size(), faults, [&](const Tensors& tensors) {
    const Tensors inputs = chain(sublist(tensors, 1), Tensors{tensors[0]});
    EXPECT_TRUE(all_close(run_tuned_gradients(imported.graph, imported.wrt, inputs), reference::evaluate(plain, inputs),
                          1e-4, 1e-5));
  });
}

// Queries, keys and values. No query sees the last 32 keys, which the kernel therefore skips if it can.
const std::vector<Shape> kHeads = {{1, 2, 5, 4}, {1, 2, 40, 4}, {1, 2, 40, 3}};

// Query i sees the first `first + i` keys.
Tensor staircase(int64_t first, DType dtype, double shown, double hidden) {
  std::vector<double> mask;
  for (int64_t i = 0; i < 5 * 40; ++i) mask.push_back(i % 40 < first + i / 40 ? shown : hidden);
  return from_doubles({dtype, {5, 40}}, mask);
}

std::string attending(const std::string& masking, const std::string& guard = "Identity(p)") {
  return strf(R"(low = Constant<value = float {{-inf}}>() zero = Constant<value = float {{0}}>()
                 t = Transpose<perm = [0,1,3,2]>(b) s = MatMul(a, t) m = {} p = Softmax(m) nan = IsNaN(p)
                 g = {} y = MatMul(g, c))",
              masking, guard);
}

TEST(NotFinite, AttentionBehindASelection) {
  for (const int64_t first : {0, 4}) {
    const Tensor mask = staircase(first, DType::kBool, 1, 0);
    expect_plain_outputs(attending("Where(d, s, low)"), kHeads, {mask});
    expect_plain_gradients(attending("Where(d, s, low)"), kHeads, {mask});
    expect_plain_outputs(attending("Where(d, s, low)", "Where(nan, zero, p)"), kHeads, {mask});
  }
}

TEST(NotFinite, AttentionWithAnAddedMask) {
  for (const int64_t first : {0, 4}) {
    const Tensor mask = staircase(first, DType::kF32, 0, -INFINITY);
    for (const std::string& nodes : {attending("Add(s, d)"), std::string("y = Attention(a, b, c, d)")}) {
      expect_plain_outputs(nodes, kHeads, {mask});
      if (first > 0) expect_plain_gradients(nodes, kHeads, {mask});
    }
    expect_plain_outputs(attending("Add(s, d)", "Where(nan, zero, p)"), kHeads, {mask});
  }
}

TEST(NotFinite, Windows) {
  const Shape images = {2, 6, 7, 9};
  for (const auto& [node, weights] : {std::pair("y = Conv<pads = [1,1,1,1]>(a, b)", Shape{5, 6, 3, 3}),
                                      {"y = Conv<pads = [1,1,1,1], group = 6>(a, b)", {6, 1, 3, 3}},
                                      {"y = Conv<pads = [1,1,1,1], strides = [2,2], group = 6>(a, b)", {6, 1, 3, 3}},
                                      {"y = ConvTranspose<strides = [2,2]>(a, b)", {6, 5, 3, 3}}}) {
    expect_plain_outputs(node, {images, weights});
    expect_plain_gradients(node, {images, weights});
  }
  for (const char* node : {"y = MaxPool<kernel_shape = [3,3], pads = [1,1,1,1]>(a)", "y = GlobalMaxPool(a)",
                           "y = AveragePool<kernel_shape = [2,2], strides = [2,2]>(a)"}) {
    expect_plain_outputs(node, {images});
    expect_plain_gradients(node, {images});
  }
}

TEST(NotFinite, RowsThatFillNoWholeVector) {
  for (const char* node :
       {"y = Relu(a)", "y = Max(a, b)", "y = Min(b, a)", "y = Softmax(a)", "y = LogSoftmax(a)",
        "z = Sub(b, b) y = Mul(a, z)", "z = Constant<value = float {0}>() y = Mul(a, z)",
        "z = Constant<value = float {0}>() y = Clip(a, z)", "y = ReduceMin(a)", "y = Gemm<transB = 1>(a, b)",
        "y = Gemm<transA = 1>(a, b)", "y = Sigmoid(a)", "y = Tanh(a)", "y = Erf(a)", "y = Exp(a)", "y = Log(a)"}) {
    expect_plain_outputs(node, {{7, 19}, {7, 19}});
  }
}

TEST(NotFinite, Norms) {
  for (const char* node : {"y = LayerNormalization(a, b)", "y = RMSNormalization(a, b)",
                           "y, m, v = BatchNormalization<training_mode = 1>(a, b, b, b, b)"}) {
    expect_plain_outputs(node, {{7, 19}, {19}});
    // Whether infinities leave an infinity or a NaN in a row depends on the order of its sums.
    expect_plain_gradients(node, {{7, 19}, {19}}, {}, {NAN});
  }
}

TEST(NotFinite, AGridReadsNothingOutsideItsImage) {
  const Snippet node = {"(x, grid) => (y) { y = GridSample(x, grid) }",
                        {floats({1, 1, 1, 2}, {3, NAN}), floats({1, 1, 1, 2}, {5, 0})}};
  EXPECT_TRUE(holds(node.output(), {0}));
}

}  // namespace
}  // namespace gradloom::test
