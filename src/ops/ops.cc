#include "ops/ops.h"

#include "ops/flash_attention.h"
#include "ops/masked_matmul.h"
#include "ops/quantized.h"

namespace gradloom {

const std::vector<const Op*>& all_ops() {
  static const std::vector<const Op*> table = [] {
    using namespace op;
    auto ops = chain(std::vector<const Op*>(), kConstantOps, kMovementOps, kReduceOps, kIndexingOps, kMatmulOps,
                     kMaskedMatmulOps, kQuantizedOps, kWindowOps, kSoftmaxOps, kAttentionOps, kFlashAttentionOps,
                     kNormOps, kControlOps);
    for (const Op& row : elementwise_ops()) ops.push_back(&row);
    return ops;
  }();
  return table;
}

bool sums_products(const Node& node) {
  return node.is(op::kMatmul) || node.is(op::kMaskedMatmul) || node.is(op::kQuantizedMatmul) || node.is(op::kConv) ||
         node.is(op::kConvInputGrad) || node.is(op::kConvWeightGrad);
}

Graph decomposition_of(const Graph& graph, const Node& node) {
  Builder builder(node.origin);
  return builder.finish(node.op->decompose(builder.inputs(graph.types(node.operands)), node.attributes));
}

}  // namespace gradloom
