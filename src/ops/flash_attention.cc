#include "ops/flash_attention.h"

#include <cmath>

#include "ops/ops.h"

namespace gradloom {
namespace {

constexpr int64_t kGradientMask = 6;

Type statistics_type(const Type& q) { return {q.dtype, {q.shape[0], q.shape[2], q.shape[1]}}; }

// Adds the plain operator, on operands that may lack a mask.
Values add_plain(const Op& op, Values operands, Attributes attributes) {
  Builder& builder = operands[0].builder();
  if (attributes.has(attr::kCausal) && std::ssize(operands) < op.operands.most) {
    const Shape shape = {1, 1, operands[0].dim(1), operands[1].dim(1)};
    const Value is_seen = coordinates(builder, shape, 3) <= coordinates(builder, shape, 2);
    operands.push_back(select(is_seen, full(builder, {operands[0].dtype(), shape}, 0), -INFINITY));
    attributes = attributes.with(attr::kHides, true);
  }
  return builder.add_multiple(op, operands, attributes.without(attr::kCausal));
}

}  // namespace

const Op op::kFlashAttention = {
    .name = "flash_attention",
    .operands = {3, 4},
    .infer = [](const Signature& n) -> Types { return {op::kAttention.infer(n)[0], statistics_type(n[0])}; },
    .decompose = [](const Values& x, const Attributes& attributes) -> Values {
      return {add_plain(op::kAttention, x, attributes)[0], full(x[0].builder(), statistics_type(x[0].type()), 0)};
    },
};

const Op op::kFlashAttentionGrad = {
    .name = "flash_attention_grad",
    .operands = {kGradientMask, kGradientMask + 1},
    .infer =
        [](const Signature& n) {
          const Types plain = chain(sublist(n.operands, 0, 4), sublist(n.operands, kGradientMask));
          Types gradients = op::kAttentionGrad.infer({op::kAttentionGrad, plain, n.attributes, {}});
          check(n[4] == n[3] && n[5] == statistics_type(n[0]), "expected the results of flash_attention");
          return gradients;
        },
    .decompose =
        [](const Values& x, const Attributes& attributes) {
          return add_plain(op::kAttentionGrad, chain(sublist(x, 0, 4), sublist(x, kGradientMask)), attributes);
        },
};

}  // namespace gradloom
