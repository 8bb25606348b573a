#include <cmath>

#include "autodiff/tape.h"
#include "compiler/operator_cases.h"
#include "ir/text.h"
#include "kernels/harness.h"
#include "ops/ops.h"
#include "reference/evaluate.h"
#include "support/tuned.h"

namespace gradloom::test {
namespace {

double rounding_of(const Graph& graph) {
  double rounding = 0;
  for (const Type& type : graph.types(chain(graph.inputs, graph.outputs))) {
    const DType t = type.dtype;
    rounding = std::max(rounding, t == DType::kBF16  ? 1.6e-2
                                  : t == DType::kF16 ? 2e-3
                                  : t == DType::kF32 ? 2e-6
                                                     : 1e-13);
  }
  return rounding;
}

class Operator : public testing::TestWithParam<const Op*> {
 protected:
  using Visit = std::function<void(const Graph&, const Tensors& inputs)>;

  static std::vector<OperatorCase> cases() {
    std::vector<OperatorCase> found = operator_cases();
    std::erase_if(found, [](const OperatorCase& c) { return c.op != GetParam()->name; });
    return found;
  }

  // With T as `t`, where the operator takes that. The large cases go with f32.
  void for_each_case(DType t, const Visit& visit) {
    for (const OperatorCase& c : cases()) {
      const std::optional<Graph> graph = c.graph(t);
      if (!graph || (!c.is_generic() && t != DType::kF32)) continue;
      SCOPED_TRACE(c.text(t));
      EXPECT_NO_THROW(visit(*graph, c.inputs(*graph, random_)));
    }
  }

  // Differences would go through what stop_gradient is there to hide.
  void for_each_differentiable_case(DType t, const Visit& visit) {
    if (GetParam() == &op::kStopGradient) return;
    for_each_case(t, [&](const Graph& graph, const Tensors& inputs) {
      if (any(float_inputs(graph))) visit(graph, with_cotangents(graph, inputs));
    });
  }

  Tensors with_cotangents(const Graph& graph, const Tensors& inputs) {
    return chain(inputs, random_cotangents(reference::evaluate(graph, inputs), random_));
  }

 private:
  std::mt19937 random_{1};
};

TEST_P(Operator, HasItsRulesAndACase) {
  const Op& op = *GetParam();
  EXPECT_NE(op.infer, nullptr);
  EXPECT_TRUE(op.gradient != nullptr || op.decompose != nullptr || op.regions > 0)
      << "give it a gradient, a decomposition, or no_gradient";
  EXPECT_FALSE(cases().empty()) << "add a row to operator_cases.cc";
  for (const OperatorCase& c : cases()) {
    const std::string text = to_text(c.graph(DType::kI32) ? *c.graph(DType::kI32) : parse(c.text(DType::kF32)));
    EXPECT_EQ(to_text(parse(text)), text);
  }
}

TEST_P(Operator, KernelAgreesWithTheReference) {
  for (const int64_t index : iota(0, static_cast<int>(DType::kF64) + 1)) {
    const auto t = static_cast<DType>(index);
    for_each_case(t, [&](const Graph& graph, const Tensors& inputs) {
      const Tensors expected = exact_outputs(graph, inputs);
      const double rounding = rounding_of(graph);
      const auto compare = [&] {
        EXPECT_TRUE(all_close(run_tuned(graph, inputs), expected, rounding, rounding, rounding));
      };
      const bool is_vectorised = t == DType::kF32 || t == DType::kBool;
      is_vectorised ? cpu::on_every_target(compare) : compare();
    });
  }
}

TEST_P(Operator, TunedGradientAgreesWithTheReference) {
  for_each_differentiable_case(DType::kF32, [&](const Graph& graph, const Tensors& inputs) {
    const Flags wrt = float_inputs(graph);
    const double rounding = 4 * rounding_of(graph);
    EXPECT_TRUE(all_close(run_tuned_gradients(graph, wrt, inputs), exact_outputs(gradient_graph(graph, wrt), inputs),
                          rounding, rounding, rounding));
  });
}

TEST_P(Operator, FirstAndSecondDerivativesMatchDifferences) {
  for_each_differentiable_case(DType::kF64, [&](const Graph& graph, const Tensors& inputs) {
    const Flags wrt = float_inputs(graph);
    EXPECT_TRUE(gradients_match_differences(graph, sublist(inputs, 0, std::ssize(wrt)), wrt));
    // Some rules go another way when an operand, such as attention's mask, is frozen.
    Flags first_only(wrt.size());
    first_only[std::ranges::find(wrt, true) - wrt.begin()] = true;
    EXPECT_TRUE(gradients_match_differences(graph, sublist(inputs, 0, std::ssize(wrt)), first_only));
    const Graph gradient = gradient_graph(graph, wrt);
    EXPECT_TRUE(gradients_match_differences(gradient, inputs, float_inputs(gradient))) << "in the second order";
  });
}

TEST_P(Operator, AgreesWithItsDecomposition) {
  if (GetParam()->decompose == nullptr) return;
  for_each_differentiable_case(DType::kF64, [&](const Graph& graph, const Tensors& inputs) {
    const Graph pieces = decomposition_of(graph, graph.nodes[0]);
    const Flags wrt = float_inputs(graph);
    const Tensors operands = sublist(inputs, 0, std::ssize(wrt));
    EXPECT_TRUE(all_close(run_tuned(graph, operands), reference::evaluate(pieces, operands), 1e-12, 0, 1e-12));
    EXPECT_TRUE(all_close(reference::evaluate(gradient_graph(graph, wrt), inputs),
                          reference::evaluate(gradient_graph(pieces, wrt), inputs), 1e-12, 0, 1e-12));
  });
}

INSTANTIATE_TEST_SUITE_P(All, Operator, testing::ValuesIn(all_ops()),
                         [](const auto& test) { return std::string(test.param->name); });

constexpr std::array kSpecials = {NAN,    INFINITY, -INFINITY, 0.0F,    -0.0F, 1.0F,  -1.0F,
                                  1e-40F, -1e-20F,  100.0F,    -100.0F, 1e10F, -1e10F};

// A node on every combination of the special values. The operands in the bit set `uniform` are the scalar `fixed`.
std::pair<Graph, Tensors> on_specials(const Op& op, unsigned uniform, float fixed) {
  const int arity = op.operands.least;
  const Shape grid(arity - std::popcount(uniform), std::ssize(kSpecials));
  const Tensor specials = from_doubles({DType::kF32, {std::ssize(kSpecials)}}, {kSpecials.begin(), kSpecials.end()});
  Builder builder;
  Tensors inputs;
  Values operands;
  for (int i = 0, axis = 0; i < arity; ++i) {
    const bool is_uniform = (uniform >> i & 1) != 0;
    inputs.push_back(is_uniform ? filled({DType::kF32, {}}, fixed) : specials);
    const Value input = builder.input(type_of(inputs.back()));
    operands.push_back(is_uniform ? broadcast_to(input, grid) : broadcast_along(input, grid, axis++));
  }
  if (op.scalar == ScalarOp::kSelect) operands[0] = operands[0] > 0;
  return {builder.finish({builder.add(op, operands)}), inputs};
}

void check_specials(const Op& op, unsigned uniform, float fixed) {
  SCOPED_TRACE(strf("{} with the operands {:03b} as {}", op.name, uniform, fixed));
  Graph graph;
  Tensors inputs;
  std::tie(graph, inputs) = on_specials(op, uniform, fixed);
  const Tensor expected = reference::evaluate(graph, inputs)[0];
  cpu::on_every_target([&] {
    const Tensor found = run_tuned(graph, inputs)[0];
    // Exponentials too small to be normal floats may be flushed, and then multiplied by the largest special.
    EXPECT_TRUE(all_close(found, expected, 2e-6, 0, op.decompose == nullptr ? 1e-37 : 1e-27));
    for (int64_t i = 0; found.dtype() == DType::kF32 && op.decompose == nullptr && i < found.size(); ++i) {
      const float a = found.data<float>()[i], b = expected.data<float>()[i];
      ASSERT_TRUE(b != 0 || std::signbit(a) == std::signbit(b)) << strf("element {} is {}, expected {}", i, a, b);
    }
  });
}

TEST(VectorLoops, KeepNanInfinitiesAndSignedZeros) {
  for (const Op& op : elementwise_ops()) {
    if (op.scalar == ScalarOp::kConvert || scalar_loop(op.scalar, DType::kF32, DType::kF32) == nullptr) continue;
    check_specials(op, 0, 0);
    for (unsigned uniform = 1; uniform + 1 < 1U << op.operands.least; ++uniform) {
      for (const float fixed : {NAN, -INFINITY, -0.0F, 1.0F}) check_specials(op, uniform, fixed);
    }
  }
}

TEST(Kernels, RefuseAnIndexOrALabelOutOfRange) {
  for (const char* node :
       {"gather(%x, %i) {axis=0}", "scatter_add(%x, %i, %x) {axis=1}", "cross_entropy(%x, %i) {ignore_index=-100}"}) {
    for (const std::string t : {"f32", "f64"}) {
      const Graph graph = parse(strf(R"(graph(%x: {}[2,2], %i: i64[2]) {{ %y = {} source="n" return %y }})", t, node));
      for (const int64_t index : {int64_t{2}, int64_t{-3}, INT64_MAX, INT64_MIN}) {
        const Tensors inputs = {zeros(graph.type(0)), from_ints(graph.type(1), {0, index})};
        EXPECT_THAT([&] { run_tuned(graph, inputs); }, testing::ThrowsMessage<Error>(testing::HasSubstr("node 'n'")))
            << node << " in " << t << " at " << index;
      }
    }
  }
}

}  // namespace
}  // namespace gradloom::test
