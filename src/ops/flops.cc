#include "ops/flops.h"

#include "ops/flash_attention.h"
#include "ops/masked_matmul.h"
#include "ops/ops.h"
#include "ops/quantized.h"

namespace gradloom {
namespace {

double multiply_adds(const Graph& graph, const Node& node) {
  const auto operand = [&](size_t index) -> const Type& { return graph.type(node.operands[index]); };
  const auto result = [&]() -> const Type& { return graph.type(node.results[0]); };
  const auto size = [](const Type& type) { return static_cast<double>(type.size()); };
  const auto convolution = [&](const Type& y, const Type& weights) {
    return size(y) * static_cast<double>(element_count(weights.shape, 1, weights.rank()));
  };
  if (node.is(op::kMatmul) || node.is(op::kMaskedMatmul)) {
    const int64_t depth = operand(0).shape[operand(0).rank() - (node.attributes[attr::kTransposeA] ? 2 : 1)];
    return size(result()) * static_cast<double>(depth);
  }
  if (node.is(op::kQuantizedMatmul)) return size(result()) * static_cast<double>(operand(0).shape[1]);
  if (node.is(op::kConv)) return convolution(result(), operand(1));
  if (node.is(op::kConvInputGrad)) return convolution(operand(0), operand(1));
  if (node.is(op::kConvWeightGrad)) return convolution(operand(1), result());
  const bool attends = node.is(op::kAttention) || node.is(op::kFlashAttention);
  if (!attends && !node.is(op::kAttentionGrad) && !node.is(op::kFlashAttentionGrad)) return 0;
  const auto keys = static_cast<double>(operand(1).shape[1]);
  if (attends) return keys * (size(operand(0)) + size(result()));
  return keys * (3 * size(operand(0)) + 2 * size(operand(3)));  // the scores are computed again
}

}  // namespace

double count_flops(const Graph& graph, const Node& node) {
  double inner = 0;
  for (const Region& region : node.regions) inner = std::max(inner, count_flops(*region));
  if (node.is(op::kScan)) inner *= static_cast<double>(ScanLayout::of(node.attributes).length);
  return inner + 2 * multiply_adds(graph, node);
}

double count_flops(const Graph& graph) {
  double flops = 0;
  for (const Node& node : graph.nodes) flops += count_flops(graph, node);
  return flops;
}

double count_traffic(const Graph& graph, const Node& node) {
  ValueIds touched = chain(node.operands, node.results);
  if (node.is(op::kGather)) touched[0] = node.results[0];
  if (is_scatter(*node.op)) touched[0] = touched[3] = node.operands[2];
  double bytes = 0;
  for (const ValueId value : touched) bytes += static_cast<double>(graph.type(value).bytes());
  return bytes;
}

double estimate_time(double flops, double traffic) {
  // About what processors and accelerators manage in the time of one byte, and take to start a kernel.
  constexpr double kFlopsPerByte = 12;
  constexpr double kLaunchTime = 1 << 14;
  return kLaunchTime + flops / kFlopsPerByte + traffic;
}

double estimate_time(const Graph& graph, const Node& node) {
  return estimate_time(count_flops(graph, node), count_traffic(graph, node));
}

}  // namespace gradloom
