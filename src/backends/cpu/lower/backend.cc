#include "backends/cpu/lower/backend.h"

#include "backends/cpu/kernels/amx_gemm.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/kernels/strided.h"
#include "backends/cpu/lower/lowering.h"
#include "base/os/system.h"
#include "ops/quantized.h"

namespace gradloom::cpu {
namespace {

// Its `lower` is null if there is no kernel.
Lowering lowering_for(const Op& op) {
  static const std::vector<Lowering> table =
      chain(movement_lowerings(), product_lowerings(), composite_lowerings(), quantized_lowerings());
  if (op.kind != OpKind::kOther || &op == &op::kFused || &op == &op::kIota) return {&op, lower_fused};
  if (&op == &op::kScan) return {&op, lower_bands};
  const auto row = std::ranges::find(table, is_scatter(op) ? &op::kScatter : &op, &Lowering::op);
  return row != table.end() ? *row : Lowering{&op, nullptr};
}

class CpuBackend final : public Backend {
 public:
  bool keeps(const Graph& graph, const Node& node) const override {
    const auto is_double = [&](ValueId operand) { return graph.type(operand).dtype == DType::kF64; };
    const bool is_f32 = std::ranges::none_of(node.operands, is_double) &&
                        (node.is(op::kDequantize) || graph.type(node.operands[0]).dtype == DType::kF32);
    if (node.attributes.has(attr::kClasses)) return false;  // only a GPU's logits are padded
    return node.op->kind == OpKind::kElementwise || (is_f32 && lowering_for(*node.op).lower != nullptr);
  }

  bool converts(const Node& node, const Types& operands, const Types& results) const override {
    const auto converts = lowering_for(*node.op).converts;
    return converts != nullptr && converts({node.op, node.attributes, operands, results});
  }

  PreparedKernel prepare(const KernelSpec& spec) const override {
    const auto lower = lowering_for(*spec.op).lower;
    if (lower == nullptr) fail("the CPU back end has no kernel for {}", to_string(spec));
    return lower(spec);
  }

  void copy(void* destination, const void* source, int64_t bytes) const override {
    copy_bytes(destination, source, bytes);
  }

  bool skips_rows(DType factors) const override { return factors != DType::kBF16 || amx_unit() == nullptr; }

  Cores cores() const override { return {thread_count(), os::second_level_cache_bytes()}; }
};

}  // namespace

const Backend& backend() {
  static const CpuBackend instance;
  return instance;
}

bool has_arithmetic(DType dtype) { return dtype == DType::kBF16 && has_bf16_products(); }

}  // namespace gradloom::cpu
