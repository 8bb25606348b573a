#include <cmath>

#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

Value scaled(Value x, double factor) {
  check(is_float(x.dtype()) || factor == std::round(factor), "integers cannot be scaled by {}", factor);
  return factor == 1 ? x : x * factor;
}

Value gemm_product(Value a, bool transpose_a, Value b, bool transpose_b) {
  if (a.rank() == 2) return product(a, transpose_a, b, transpose_b);
  const Value rows = transpose_a && a.rank() > 2 ? matrix_transpose(a) : a;
  return matmul(rows, transpose_b ? matrix_transpose(b) : b);
}

Results gemm(Context& n) {
  check((n[0].rank() == 2 || n.opset() >= 29) && n[1].rank() == 2, "expected two matrices, found {} and {}",
        n[0].type(), n[1].type());
  const Value y = scaled(gemm_product(n[0], n.flag("transA"), n[1], n.flag("transB")), n.number("alpha", 1));
  const double beta = n.number("beta", 1);
  return n.has(2) && beta != 0 ? y + broadcast_to(scaled(n[2], beta), y.shape()) : y;
}

// Every group's product is computed, which takes far less memory than a copy of the weights for each token.
Results grouped_matmul(Context& n) {
  const Value x = n[0];
  check(x.rank() == 2 && n[1].rank() == 3 && n[2].rank() == 2 && n[2].dim(0) == x.dim(0),
        "its input {}, weights {} and group_indices {} do not fit", x.type(), n[1].type(), n[2].type());
  const Value weights = n.flag("transB") ? n[1] : matrix_transpose(n[1]);
  const int64_t groups = weights.dim(0);
  const int64_t width = weights.dim(1);
  const Value all = product(x, false, reshape(weights, {groups * width, weights.dim(2)}), true);
  const Value chosen = positions_along({x.dim(0), groups}, n[2], 1);
  const Value y = gather(reshape(all, {element_count(Shape{x.dim(0), groups}), width}), chosen, 0);
  return n.has(3) ? y + broadcast_to(gather(n[3], n[2], 0), y.shape()) : y;
}

Results fused_matmul(Context& n) {
  const auto arranged = [&](Value x, const std::string& side) {
    if (n.flag("transBatch" + side) && x.rank() >= 2) x = move_axis(x, 0, -2);
    return n.flag("trans" + side) && x.rank() >= 2 ? matrix_transpose(x) : x;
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
  check(has(known, activation.op_type), "the activation '{}' is not supported", activation.op_type);
  Names passed_on;
  for (const auto& [name, value] : n.attributes()) {
    if (name == "activation") continue;
    (name.starts_with(kPrefix) ? activation.attributes[name.substr(kPrefix.size())] : linear.attributes[name]) = value;
    passed_on.push_back(name);
  }
  return n.call({.body = {.inputs = {{"a"}, {"b"}, {"c"}}, .outputs = {{"y"}}, .nodes = {linear, activation}},
                 .attributes = passed_on,
                 .opsets = {{"", 13}}});
}

}  // namespace

Operators matmul_operators() {
  const Operators standard = {
      {"Gemm", gemm, {}, "integers with a fraction for a factor"},
      {"GroupedMatMul", grouped_matmul, {2}, "it computes every group's product for every token"},
      {"MatMul", [](Context& n) -> Results { return matmul(n[0], n[1]); }},
  };
  const Operators microsoft = {{"FusedGemm", fused_gemm, {}, "activations that are no standard operator"},
                               {"FusedMatMul", fused_matmul}};
  return chain(standard, in_domain("com.microsoft", microsoft));
}

}  // namespace gradloom::onnx
