#include "ops/ops.h"

namespace gradloom {

const std::vector<const Op*>& all_ops() {
  static const std::vector<const Op*> table = [] {
    using namespace op;
    // clang-format off
    std::vector<const Op*> ops = {
        &kConstant, &kIota,
        &kReshape, &kTranspose, &kBroadcast, &kSlice, &kPad, &kConcat,
        &kReduceSum, &kReduceProd, &kReduceMax, &kReduceMin, &kCumSum,
        &kGather, &kScatter, &kScatterAdd, &kScatterMul, &kScatterMax, &kScatterMin, &kArgSort,
        &kMatmul, &kConv, &kConvInputGrad, &kConvWeightGrad, &kMaxPool, &kMaxUnpool,
        &kSoftmax, &kLogSoftmax, &kCrossEntropy, &kCrossEntropyGrad, &kAttention, &kAttentionGrad,
        &kLayerNorm, &kLayerNormGrad, &kRmsNorm, &kRmsNormGrad, &kBatchNorm, &kBatchNormGrad, &kMoments,
        &kCall, &kIf, &kScan, &kWhile, &kFused, &kStopGradient,
    };
    // clang-format on
    for (const Op& row : elementwise_ops()) ops.push_back(&row);
    return ops;
  }();
  return table;
}

Graph decomposition_of(const Graph& graph, const Node& node) {
  Builder builder(node.origin);
  return builder.finish(node.op->decompose(builder.inputs(graph.types(node.operands)), node.attributes));
}

}  // namespace gradloom
