// What the compiler does only for a GPU. Each test names the kernels, and checks their numbers.
#include "cuda/harness.h"

namespace gradloom::test {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::Not;

class Fusion : public OnBackend {
 protected:
  Compiled checked(const Graph& graph, const Tensors& inputs, Precision precision = Precision::kBf16) {
    const double rounding = rounding_of(precision == Precision::kBf16 ? DType::kBF16 : DType::kF32);
    expect("", compile(graph, {.precision = precision}), inputs, exact_outputs(graph, inputs), rounding);
    check_all();
    Compiled compiled = compile(graph, {.precision = precision});
    for (const PlannedKernel& kernel : compiled.plan.kernels) EXPECT_EQ(kernel.slow_path, "") << kernel.name();
    return compiled;
  }
  std::vector<std::string> kernels_of(const std::string& text, Precision precision = Precision::kBf16) {
    const Graph graph = parse(text);
    return kernel_names(checked(graph, random_inputs(graph, random_), precision));
  }

  std::mt19937 random_{1};
};

std::string layer_with(const char* activation, const char* results) {
  return strf(R"(graph(%x: f32[40,24], %w: f32[32,24], %b: f32[32], %v: f32[32,16]) {{
    %h = matmul(%x, %w, %b) {{transpose_a=0, transpose_b=1}} %a = {}(%h)
    %y = matmul(%a, %v) {{transpose_a=0, transpose_b=0}} {} }})",
              activation, results);
}

TEST_P(Fusion, RunsAnActivationAsAnEpilogueOnlyIfItIsTheSameFunction) {
  EXPECT_THAT(kernels_of(layer_with("relu", "return %y")), Contains("matmul+fused"));
  EXPECT_THAT(kernels_of(layer_with("relu", "return %y"), Precision::kFp32), ElementsAre("matmul+fused", "matmul"));
  EXPECT_THAT(kernels_of(layer_with("gelu_tanh", "return %y")), Contains("matmul+fused"));
  EXPECT_THAT(kernels_of(layer_with("gelu_tanh", "%z = matmul(%h, %v) {transpose_a=0, transpose_b=0} return %y, %z")),
              Contains("matmul+fused"));
  EXPECT_THAT(kernels_of(layer_with("gelu", "return %y")), Not(Contains("matmul+fused")));
  EXPECT_THAT(kernels_of(layer_with("gelu_tanh", "return %y"), Precision::kFp32), Not(Contains("matmul+fused")));
}

TEST_P(Fusion, SumsABiasGradientWithinTheWeightsGradient) {
  for (const char* factors : {"%dy, %x", "%x, %dy"}) {
    EXPECT_THAT(kernels_of(strf(R"(graph(%x: f32[40,24], %dy: f32[40,32]) {{
      %dw = matmul({}) {{transpose_a=1, transpose_b=0}} %db = reduce_sum(%dy) {{axes=[0]}} return %dw, %db }})",
                                factors),
                           Precision::kFp32),
                ElementsAre("matmul+fused"));
  }
}

TEST_P(Fusion, PadsAnOddVocabularyWithoutCopyingTheLogits) {
  const Graph forward = parse(R"(graph(%x: f32[128,64], %w: f32[517,64], %b: f32[517], %t: i64[128]) {
    %z = matmul(%x, %w, %b) {transpose_a=0, transpose_b=1} %l = cross_entropy(%z, %t) {ignore_index=-100} return %l })");
  Tensors inputs = random_inputs(forward, random_);
  inputs[3] = random_tensor(type_of(inputs[3]), random_, 509, 517);
  inputs.push_back(random_tensor({DType::kF32, {128}}, random_));
  for (const KernelSpec& kernel : checked(gradient_graph(forward, {true, true, true, false}), inputs).plan.kernels) {
    EXPECT_THAT(kernel.results, Each(testing::Field(&Type::shape, Not(Shape{128, 517})))) << kernel.name();
  }
}

TEST_P(Fusion, NormalisesActivatesAndAddsInOnePass) {
  EXPECT_THAT(kernels_of(R"(graph(%x: f32[4,9,16], %s: f32[16], %b: f32[16], %r: f32[4,9,16]) {
    %n, %mean, %variance = batch_norm(%x, %s, %b) {epsilon=0.1} %t = add(%n, %r) %y = relu(%t) return %y })",
                         Precision::kFp32),
              testing::AnyOf(ElementsAre("moments", "fused"), ElementsAre("moments", "fused", "fused")));
}

TEST_P(Fusion, GivesADepthwiseFilterItsOwnGradient) {
  EXPECT_THAT(kernels_of(R"(graph(%x: f32[3,9,8,24], %dy: f32[3,5,8,24]) { %dw = conv_weight_grad(%x, %dy)
    {groups=24, shape=[24,1,3,2], size=[3,2], strides=[2,1], dilations=[1,2], pads_begin=[1,0], pads_end=[1,2]} return %dw })"),
              Contains("conv_weight_grad"));
}

TEST_P(Fusion, UpdatesAllTheWeightsInOneLaunchUnlessAnIndexWasBad) {
  const Graph graph = parse(R"(graph(%a: f32[3], %b: f32[40,64], %c: f32[5,7], %i: i64[3]) {
    %g = gather(%a, %i) {axis=0} %s = reduce_sum(%g) {axes=[0]}
    %sb = broadcast(%s) {shape=[40,64], axes=[0,1]} role=optimize %sc = broadcast(%s) {shape=[5,7], axes=[0,1]} role=optimize
    %x = sub(%b, %sb) role=optimize %y = mul(%c, %sc) role=optimize return %x, %y })");
  const StateUpdates updates = {{0, 1}, {1, 2}};
  Compiled compiled = compile(graph, {}, updates);
  EXPECT_EQ(kernel_names(compiled).back(), "fused+fused");
  EXPECT_EQ(compiled.plan.kernels.back().launches, 1);
  Tensors inputs = random_inputs(graph, random_);
  EXPECT_TRUE(all_close(run(compiled, inputs, 0, updates), exact_outputs(graph, inputs), 0, 2e-6));

  inputs[3] = from_ints(graph.type(3), {0, 3, 1});
  const Tensors after = run_unchecked(compiled, inputs, 0, updates);
  EXPECT_THROW(backend_->finish(), Error);
  EXPECT_TRUE(std::ranges::equal(after, sublist(inputs, 1, 3), identical));
}

INSTANTIATE_TEST_SUITE_P(On, Fusion, testing::Values(Target::kHost, Target::kGpu), testing::PrintToStringParamName());

}  // namespace
}  // namespace gradloom::test
