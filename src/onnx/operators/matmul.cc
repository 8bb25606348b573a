#include <cmath>

#include "onnx/operators.h"
#include "ops/ops.h"

namespace gradloom::onnx {
namespace {

Value scaled(Value x, double factor) {
  check(is_float(x.dtype()) || factor == std::round(factor), "integers cannot be scaled by {}", factor);
  return factor == 1 ? x : x * factor;
}

Results gemm(Context& n) {
  check(n[0].rank() == 2 && n[1].rank() == 2, "expected two matrices, found {} and {}", n[0].type(), n[1].type());
  const Value y = scaled(product(n[0], n.flag("transA"), n[1], n.flag("transB")), n.number("alpha", 1));
  const double beta = n.number("beta", 1);
  return n.has(2) && beta != 0 ? y + broadcast_to(scaled(n[2], beta), y.shape()) : y;
}

Results fused_matmul(Context& n) {
  const auto arranged = [&](Value x, const std::string& side) {
    if (x.rank() < 2) return x;
    if (n.flag("transBatch" + side)) x = move_axis(x, 0, -2);
    return n.flag("trans" + side) ? matrix_transpose(x) : x;
  };
  const Value a = arranged(n[0], "A");
  return scaled(matmul(a, arranged(n[1], "B")), n.number("alpha", 1));
}

// The two nodes that ONNX Runtime fused. It put a prefix on the names of the second one's attributes.
Results fused_gemm(Context& n) {
  constexpr std::string_view kPrefix = "activation_";
  const Names known = {"Elu",     "HardSigmoid", "LeakyRelu", "Relu", "Selu",
                       "Sigmoid", "Softplus",    "Softsign",  "Tanh", "ThresholdedRelu"};
  NodeDef linear = {.op_type = "Gemm", .inputs = {"a", "b", "c"}, .outputs = {"linear"}};
  NodeDef activation = {.op_type = n.text("activation"), .inputs = {"linear"}, .outputs = {"y"}};
  check(std::ranges::count(known, activation.op_type) == 1, "the activation '{}' is not supported", activation.op_type);
  linear.attributes = n.resolved_node().attributes;
  for (const auto& [name, value] : linear.attributes) {
    if (name.starts_with(kPrefix)) activation.attributes[name.substr(kPrefix.size())] = value;
  }
  return n.call({.body = {.inputs = {{"a"}, {"b"}, {"c"}}, .outputs = {{"y"}}, .nodes = {linear, activation}},
                 .opsets = {{"", 13}}});
}

}  // namespace

Operators matmul_operators() {
  return {
      {"Gemm", gemm, {}, "integers with a fraction for a factor"},
      {"MatMul", [](Context& n) -> Results { return matmul(n[0], n[1]); }},
  };
}

Operators matmul_microsoft_operators() {
  return {{"FusedGemm", fused_gemm, {}, "activations that are no standard operator"}, {"FusedMatMul", fused_matmul}};
}

}  // namespace gradloom::onnx
