#include "backends/cpu/lower/backend.h"

#include <unordered_map>

#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/strided.h"
#include "backends/cpu/lower/lowering.h"
#include "ops/storage.h"

namespace gradloom::cpu {
namespace {

using Lower = PreparedKernel (*)(const Lowering&);

Lower lowering_for(const Op& op) {
  static const std::unordered_map<const Op*, Lower> table = {
      {&op::kFused, lower_fused},
      {&op::kIota, lower_as_fused},
      {&op::kPad, lower_pad},
      {&op::kConcat, lower_concat},
      {&op::kGather, lower_gather},
      {&op::kCumSum, lower_cum_sum},
      {&op::kArgSort, lower_arg_sort},
      {&op::kMatmul, lower_matmul},
      {&op::kConv, lower_conv},
      {&op::kConvInputGrad, lower_conv},
      {&op::kConvWeightGrad, lower_conv},
      {&op::kMaxPool, lower_max_pool},
      {&op::kMaxUnpool, lower_max_unpool},
      {&op::kSoftmax, lower_softmax},
      {&op::kLogSoftmax, lower_softmax},
      {&op::kCrossEntropy, lower_cross_entropy},
      {&op::kCrossEntropyGrad, lower_cross_entropy},
      {&op::kLayerNorm, lower_norm},
      {&op::kRmsNorm, lower_norm},
      {&op::kLayerNormGrad, lower_norm_grad},
      {&op::kRmsNormGrad, lower_norm_grad},
      {&op::kMoments, lower_moments},
      {&op::kAttention, lower_attention},
      {&op::kAttentionGrad, lower_attention},
  };
  if (op.kind != OpKind::kOther) return lower_as_fused;
  if (is_scatter(op)) return lower_scatter;
  return table.contains(&op) ? table.at(&op) : nullptr;
}

class CpuBackend final : public Backend {
 public:
  bool keeps(const Graph& graph, const Node& node) const override {
    const bool is_f32 = graph.type(node.operands[0]).dtype == DType::kF32;
    return node.op->kind == OpKind::kElementwise || (is_f32 && lowering_for(*node.op) != nullptr);
  }

  bool converts(const Node& node, const Types& operands, const Types& results) const override {
    return cpu::converts({node, operands, results});
  }

  PreparedKernel prepare(const Graph& graph, const Node& node) const override {
    const Node& core = core_of(node);
    const Lower lower = lowering_for(*core.op);
    check(lower != nullptr, "the CPU back end has no kernel for {}", core.op->name);
    return lower({core, graph.types(node.operands), graph.types(node.results)});
  }

  void copy(void* destination, const void* source, int64_t bytes) const override {
    copy_bytes(destination, source, bytes);
  }
};

}  // namespace

const Backend& backend() {
  static const CpuBackend instance;
  return instance;
}

bool has_arithmetic(DType dtype) { return dtype == DType::kBF16 && has_bf16_products(); }

}  // namespace gradloom::cpu
