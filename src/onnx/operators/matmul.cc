#include <cmath>

#include "onnx/operators.h"
#include "ops/ops.h"

namespace gradloom::onnx {
namespace {

Value scaled(Value x, double factor) {
  check(is_float(x.dtype()) || factor == std::round(factor), "integers cannot be scaled by {}", factor);
  return factor == 1 ? x : x * factor;
}

Value general_product(const Context& n) {
  check(n[0].rank() == 2 && n[1].rank() == 2, "expected two matrices, found {} and {}", n[0].type(), n[1].type());
  const Value y = scaled(product(n[0], n.flag("transA"), n[1], n.flag("transB")), n.number("alpha", 1));
  const double beta = n.number("beta", 1);
  return n.has(2) && beta != 0 ? y + broadcast_to(scaled(n[2], beta), y.shape()) : y;
}

}  // namespace

Operators matmul_operators() {
  return {
      {"Gemm", [](Context& n) -> Results { return general_product(n); }, {}, "integers with a fraction for a factor"},
      {"MatMul", [](Context& n) -> Results { return matmul(n[0], n[1]); }},
  };
}

}  // namespace gradloom::onnx
