#include <cmath>

#include "ir/text.h"
#include "ops/control.h"
#include "reference/evaluate.h"
#include "support/tuned.h"

namespace gradloom::test {
namespace {

using Numbers = std::vector<double>;

// The gradients of the sum of %y, by inputs %a, %b and %c.
struct Answer {
  std::string nodes;
  std::vector<Numbers> inputs;
  std::vector<Numbers> gradients;
};

void check_answer(const Answer& answer) {
  SCOPED_TRACE(answer.nodes);
  std::vector<std::string> ports;
  Tensors inputs;
  Tensors expected;
  for (size_t i = 0; i < answer.inputs.size(); ++i) {
    const Type type = {DType::kF32, {std::ssize(answer.inputs[i])}};
    ports.push_back(strf("%{}: {}", static_cast<char>('a' + i), type));
    inputs.push_back(from_doubles(type, answer.inputs[i]));
    expected.push_back(from_doubles(type, answer.gradients[i]));
  }
  const Graph graph = parse(strf("graph({}) {{ {} return %y }}", join(ports), answer.nodes));
  const Flags wrt(inputs.size(), true);
  inputs.push_back(filled(graph.type(graph.outputs[0]), 1));
  EXPECT_TRUE(all_close(reference::evaluate(gradient_graph(graph, wrt), inputs), expected, 1e-6, 0));
  EXPECT_TRUE(all_close(run_tuned_gradients(graph, wrt, inputs), expected, 1e-6, 0));
}

TEST(Autodiff, HasPyTorchsValuesAtKinks) {
  const std::string twice = "%i = constant() {value=i64[2]{0,0}} ";
  const std::vector<Answer> answers = {
      {"%y = relu(%a)", {{-1, 0, 1}}, {{0, 0, 1}}},
      {"%y = abs(%a)", {{-1, 0, 1}}, {{-1, 0, 1}}},
      {"%y = sqrt(%a)", {{0}}, {{INFINITY}}},
      {"%y = max(%a, %b)", {{1, 2, NAN}, {1, 1, 1}}, {{0.5, 1, 1}, {0.5, 0, 1}}},
      {"%y = min(%a, %b)", {{1, 2}, {1, 1}}, {{0.5, 0}, {0.5, 1}}},
      {"%y = pow(%a, %b)", {{0, 0, 0}, {0, 1, 2}}, {{0, 1, 0}, {0, 0, 0}}},
      // As hardtanh and relu6 have it.
      {"%l = constant() {value=f32[3]{0}} %h = constant() {value=f32[3]{6}} %y = clamp(%a, %l, %h)",
       {{0, 3, 6}},
       {{0, 1, 0}}},
      {"%y = reduce_max(%a) {axes=[0]}", {{3, 1, 3}}, {{0.5, 0, 0.5}}},
      {"%y = reduce_min(%a) {axes=[0]}", {{3, 1, 2}}, {{0, 1, 0}}},
      {"%y = reduce_prod(%a) {axes=[0]}", {{2, 0, 3}}, {{0, 6, 0}}},
      {"%y = reduce_prod(%a) {axes=[0]}", {{0, 0, 3}}, {{0, 0, 0}}},
      {"%y = reduce_prod(%a) {axes=[0]}", {{0, 1e30, 0, 1e30}}, {{0, 0, 0, 0}}},
      {twice + "%y = scatter_max(%a, %i, %b) {axis=0}", {{2}, {2, 1}}, {{0.5}, {0.5, 0}}},
      {twice + "%y = scatter_mul(%a, %i, %b) {axis=0}", {{2}, {0, 3}}, {{0}, {6, 0}}},
      {R"(%x = reshape(%a) {shape=[1,3,1]}
          %y, %where = max_pool(%x) {size=[3], strides=[1], dilations=[1], pads_begin=[0], pads_end=[0]})",
       {{1, 2, 2}},
       {{0, 1, 0}}},
  };
  std::ranges::for_each(answers, check_answer);
}

TEST(Autodiff, SumsEveryUse) {
  const std::vector<Answer> answers = {
      {"%1 = mul(%a, %b) %2 = mul(%1, %b) %3 = mul(%2, %b) %4 = mul(%3, %b) %y = mul(%4, %b)",
       {{1}, {0.5}},
       {{0.03125}, {0.3125}}},
      {"%y = concat(%a, %a, %a) {axis=0}", {{1}, {1}}, {{3}, {0}}},
      {"%i = constant() {value=i64[3]{1,1,-1}} %y = gather(%a, %i) {axis=0}", {{0, 0, 0, 0}}, {{0, 2, 0, 1}}},
      {"%s = stop_gradient(%a) %y = mul(%a, %s)", {{3}}, {{3}}},
      {R"(%s = constant() {value=f32[]{0}} %w = reshape(%b) {shape=[]}
          %y = scan(%s, %a, %w) {carried=1, scanned=1, length=3, reverse=0}
            graph(%s: f32[], %x: f32[], %w: f32[]) { %p = mul(%w, %s) %t = add(%p, %x) return %t })",
       {{1, 2, 3}, {2}},
       {{4, 2, 1}, {6}}},
      // A result that the loss ignores must not bring in zero times an infinite slope.
      {"%y, %z = call(%a) {recompute=0} graph(%x: f32[1]) { %r = sqrt(%x) return %x, %r }", {{0}}, {{1}}},
  };
  std::ranges::for_each(answers, check_answer);
}

TEST(Autodiff, AProductHasItsSecondDerivativeAtZeros) {
  const Type triple = {DType::kF32, {3}};
  for (const char* nodes : {"%y = reduce_prod(%x) {axes=[0]}",
                            R"(%one = constant() {value=f32[1]{1}} %i = constant() {value=i64[3]{0}}
                               %y = scatter_mul(%one, %i, %x) {axis=0})"}) {
    const Graph product = parse(strf("graph(%x: f32[3]) {{ {} return %y }}", nodes));
    const Graph hessian_times = gradient_graph(gradient_graph(product, {true}), {true, false});
    const Tensor one = filled(product.type(product.outputs[0]), 1);
    for (const Numbers& x : {Numbers{2, 0, 3}, Numbers{0, 0, 3}, Numbers{0, 0, 0}}) {
      const Tensor row_sums = from_doubles(triple, {x[1] + x[2], x[0] + x[2], x[0] + x[1]});
      EXPECT_TRUE(
          all_close(run_tuned(hessian_times, {from_doubles(triple, x), one, filled(triple, 1)})[0], row_sums, 1e-6, 0))
          << nodes;
    }
  }
}

int count_of(const Graph& graph, std::string_view name) {
  int count = 0;
  for (const Node& node : graph.nodes) {
    count += node.op->name == name ? 1 : 0;
    for (const Region& region : node.regions) count += count_of(*region, name);
  }
  return count;
}

TEST(Autodiff, DoesNoWorkForWhatIsFrozenOrOffThePath) {
  const Graph graph = parse(R"(graph(%x: f32[2,2], %first: f32[2,2], %second: f32[2,2]) {
    %h = matmul(%x, %first) {transpose_a=0, transpose_b=0}
    %y = matmul(%h, %second) {transpose_a=0, transpose_b=0}
    %aside = sin(%y)
    %metric = less(%aside, %y)
    return %y, %metric })");
  // %h, and the gradient of %second.
  EXPECT_EQ(count_of(gradient_graph(graph, {false, false, true}), "matmul"), 2);
  // The gradients of %h and %first.
  EXPECT_EQ(count_of(gradient_graph(graph, {false, true, false}), "matmul"), 2);
  EXPECT_EQ(count_of(gradient_graph(graph, {true, true, true}), "cos"), 0);
}

// The gradient of f(f(f(x))), where f is exp(tanh(x)).
Graph gradient_of_three_calls(int64_t recompute) {
  const Region callee = make_region(parse("graph(%x: f32[4]) { %t = tanh(%x) %y = exp(%t) return %y }"));
  Builder builder;
  Values values = builder.inputs_like(*callee);
  for (int i = 0; i < 3; ++i) values = builder.add_multiple(op::kCall, values, {{"recompute", recompute}}, {callee});
  return gradient_graph(builder.finish(values), {true});
}

TEST(Autodiff, CallSitesShareOneBackwardRegion) {
  const Graph graph = gradient_of_three_calls(0);
  Regions backward;
  for (const Node& node : graph.nodes) {
    if (node.origin.role == Role::kBackward) backward.push_back(node.regions.at(0));
  }
  ASSERT_EQ(backward.size(), 3);
  EXPECT_THAT(backward, testing::Each(backward[0]));
}

TEST(Autodiff, ACallSavesOrRecomputesToTheSameBits) {
  const Graph saving = gradient_of_three_calls(0);
  const Graph recomputing = gradient_of_three_calls(1);
  EXPECT_EQ(count_of(*saving.nodes.back().regions[0], "tanh"), 0);
  EXPECT_EQ(count_of(*recomputing.nodes.back().regions[0], "tanh"), 1);
  EXPECT_EQ(recomputing.nodes.front().results.size(), 1);
  EXPECT_THAT(to_text(recomputing), testing::HasSubstr("role=recompute"));
  std::mt19937 random(1);
  const Tensors inputs = random_inputs(saving, random);
  EXPECT_TRUE(identical(run_tuned(saving, inputs)[0], run_tuned(recomputing, inputs)[0]));
}

}  // namespace
}  // namespace gradloom::test
