// Which operands and results each kernel can read and write as 16-bit floats.
#include <algorithm>
#include <unordered_map>

#include "backends/cpu/lower/lowering.h"

namespace gradloom::cpu {
namespace {

bool only_these_are_half(const Types& types, const std::vector<size_t>& allowed) {
  for (size_t i = 0; i < types.size(); ++i) {
    if (is_half(types[i].dtype) && std::ranges::count(allowed, i) == 0) return false;
  }
  return true;
}

}  // namespace

bool converts(const Lowering& n) {
  if (n.node.is(op::kMatmul)) return true;
  if (n.node.is(op::kConv) || n.node.is(op::kConvInputGrad) || n.node.is(op::kConvWeightGrad)) return conv_converts(n);
  if (n.node.is(op::kMaxPool)) return n[0].dtype == n.result.dtype;
  struct Convertible {
    std::vector<size_t> operands, results;
  };
  static const std::unordered_map<const Op*, Convertible> table = {
      {&op::kMaxUnpool, {{0}, {0}}},        {&op::kSoftmax, {{0}, {0}}},
      {&op::kLogSoftmax, {{0}, {0}}},       {&op::kCrossEntropy, {{0}, {}}},
      {&op::kCrossEntropyGrad, {{0}, {0}}}, {&op::kLayerNorm, {{0}, {0}}},
      {&op::kRmsNorm, {{0}, {0}}},          {&op::kLayerNormGrad, {{0, 2}, {0}}},
      {&op::kRmsNormGrad, {{0, 2}, {0}}},   {&op::kMoments, {{0}, {}}},
      {&op::kAttention, {{0, 1, 2}, {0}}},  {&op::kAttentionGrad, {{0, 1, 2, 3}, {0, 1, 2}}},
  };
  const auto row = table.find(n.node.op);
  return row != table.end() && only_these_are_half(n.operands, row->second.operands) &&
         only_these_are_half(n.results, row->second.results);
}

}  // namespace gradloom::cpu
