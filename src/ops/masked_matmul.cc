#include "ops/masked_matmul.h"

#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"

namespace gradloom {
namespace {

Types infer_masked_matmul(const Signature& n) {
  check(n[0].rank() == 2 && n[2] == Type{DType::kBool, {n[0].shape[0]}}, "expected a matrix, and a flag for each row");
  check(!n.attributes[attr::kTransposeA] || !n.attributes[attr::kTransposeB], "only one factor may be transposed");
  return op::kMatmul.infer({op::kMatmul, chain(sublist(n.operands, 0, 2), sublist(n.operands, 3)), n.attributes, {}});
}

Values decompose_masked_matmul(const Values& x, const Attributes& attributes) {
  const Value y = attributes[attr::kTransposeA]
                      ? product(keep_rows(x[0], x[2]), true, keep_rows(x[1], x[2]), false)
                      : keep_rows(product(x[0], false, x[1], attributes[attr::kTransposeB]), x[2]);
  return {x.size() > 3 ? y + x[3] : y};
}

}  // namespace

const Op op::kMaskedMatmul = {
    .name = "masked_matmul", .operands = {3, 4}, .infer = infer_masked_matmul, .decompose = decompose_masked_matmul};

Value keep_rows(Value x, Value kept) { return select(broadcast_along(kept, x.shape(), 0), x, 0); }

}  // namespace gradloom
