// Every operator on every element type, and the scalar operations on the values where they are easily wrong.
#include <cmath>

#include "compiler/operator_cases.h"
#include "cuda/harness.h"
#include "ops/ops.h"
#include "reference/evaluate.h"

namespace gradloom::test {
namespace {

std::vector<DType> all_types() {
  std::vector<DType> types;
  for (const int64_t index : iota(0, static_cast<int>(DType::kF64) + 1)) types.push_back(static_cast<DType>(index));
  return types;
}

bool uses_libraries(const OperatorCase& c) {
  return c.op == "matmul" || c.op.starts_with("attention") || (c.op.starts_with("conv") && c.op != "convert");
}

// Converting saturates, so integers get both ends of their range.
Tensor specials(DType dtype) {
  const std::vector<double> values = {NAN, INFINITY, -INFINITY, 0,   -0.0,  1,    -1,    2.5,   -3,
                                      7,   33,       64,        100, -100., 1e10, -1e10, 1e-40, 65520};
  return from_doubles({dtype, {std::ssize(values)}}, values);
}

// Each operation that is defined on this type, on every combination of its input's elements.
Graph scalar_operations(const Type& type) {
  Builder builder;
  const Value input = builder.input(type);
  Values results;
  for (const Op& op : elementwise_ops()) {
    if (scalar_loop(op.scalar, type.dtype, type.dtype) == nullptr || op.scalar == ScalarOp::kConvert) continue;
    const Shape shape(op.operands.least, type.size());
    Values operands;
    for (int axis = 0; axis < op.operands.least; ++axis) operands.push_back(broadcast_along(input, shape, axis));
    if (op.scalar == ScalarOp::kSelect) operands[0] = convert(operands[0], DType::kBool);
    results.push_back(builder.add(op, operands));
  }
  for (const DType to : all_types()) results.push_back(convert(input, to));
  return builder.finish(results);
}

class Operators : public OnBackend {
 protected:
  void expect_cases(bool (*is_wanted)(const OperatorCase&)) {
    std::mt19937 random(1);
    for (const OperatorCase& c : operator_cases()) {
      if (!is_wanted(c)) continue;
      for (const DType t : c.is_generic() ? all_types() : std::vector{DType::kF32}) {
        if (const std::optional<Graph> graph = c.graph(t)) expect_exact(c.text(t), *graph, c.inputs(*graph, random));
      }
    }
  }
};

TEST_P(Operators, AgreeWithTheReference) {
  expect_cases([](const OperatorCase&) { return true; });
  check_all();
}

TEST_P(Operators, KeepTheMeaningOfNanInfinitiesZerosAndTheEndsOfRanges) {
  std::vector<Compiled> programs;
  for (const DType dtype : all_types()) programs.push_back(compile(scalar_operations(type_of(specials(dtype)))));
  for (const DType dtype : all_types()) {
    const Graph graph = scalar_operations(type_of(specials(dtype)));
    const Tensors expected = reference::evaluate(graph, {specials(dtype)});
    const Tensors found = run(programs[static_cast<int>(dtype)], {specials(dtype)});
    for (size_t i = 0; i < found.size(); ++i) {
      const Node* node = graph.producer(graph.outputs[i]);
      SCOPED_TRACE(strf("{} on {}", node == nullptr ? "nothing" : node->op->name, dtype));
      const bool is_composite = node != nullptr && node->op->decompose != nullptr;
      const double rounding = node == nullptr || node->op->scalar == ScalarOp::kConvert ? 0 : rounding_of(dtype);
      // The tail of a GELU is a difference of terms near 1.
      ASSERT_TRUE(all_close(found[i], expected[i], rounding, 0, is_composite ? rounding : 0));
      const std::vector<double> a = to_doubles(found[i]), b = to_doubles(expected[i]);
      for (size_t k = 0; !is_composite && k < a.size(); ++k) {
        ASSERT_TRUE(b[k] != 0 || std::signbit(a[k]) == std::signbit(b[k])) << "the sign of element " << k;
      }
    }
  }
}

TEST_P(Operators, DrawTheSameRandomNumbersAsTheCpu) {
  Builder builder;
  const Graph graph = builder.finish({random_uniform(builder.input({DType::kU64, {}}), {37, 52})});
  const Tensors key = {from_ints({DType::kU64, {}}, {-12345})};
  expect("random numbers", compile(graph), key, reference::evaluate(graph, key), 0);
  check_all();
}

INSTANTIATE_TEST_SUITE_P(On, Operators, testing::Values(Target::kHost, Target::kGpu),
                         testing::PrintToStringParamName());

class Fallbacks : public Operators {};

TEST_P(Fallbacks, AgreeWithTheReference) {
  expect_cases(uses_libraries);
  check_all();
}

INSTANTIATE_TEST_SUITE_P(On, Fallbacks, testing::Values(Target::kHostWithoutLibraries),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace gradloom::test
