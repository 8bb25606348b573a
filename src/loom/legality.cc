#include "loom/legality.h"

#include "ops/ops.h"
#include "ops/storage.h"

namespace gradloom::loom {
namespace {

bool is_empty(const Type& type) { return type.size() == 0; }

bool stores(const Type& stored, const Type& computed) {
  return stored == computed ||
         (stored.shape == computed.shape && is_half(stored.dtype) && computed.dtype == DType::kF32);
}

// As passes/legalize.cc leaves it.
bool is_legal(const Graph& graph, const Node& node, const Backend& backend) {
  if (node.is(op::kConstant)) return true;
  const Types operands = graph.types(node.operands);
  const bool is_reduction = node.op->kind == OpKind::kReduction;
  const bool is_composite = node.op->decompose != nullptr;
  const bool sums = is_reduction || sums_products(node) || node.is(op::kMaxPool) || node.is(op::kCumSum) ||
                    node.is(op::kScatterAdd) || (is_composite && node.op->kind != OpKind::kElementwise);
  if (std::ranges::all_of(graph.types(node.results), is_empty) || node.is(op::kJoined)) return false;
  if (sums && is_half(operands[0].dtype)) return false;
  if ((is_reduction || is_composite || sums_products(node)) && std::ranges::any_of(operands, is_empty)) return false;
  if (!is_reduction) return !is_composite || backend.keeps(graph, node);
  const Ints& axes = node.attributes[attr::kAxes];
  return axes.empty() || axes.back() - axes.front() + 1 == std::ssize(axes);
}

// A fused node around one operator stands for that operator on the node's own types.
bool is_legal_storage(const Graph& graph, const Node& node, const Backend& backend) {
  const Node& core = core_of(node);
  const Graph& region = *node.regions[0];
  const Types operands = graph.types(node.operands), results = graph.types(node.results);
  return core.regions.empty() && std::ranges::equal(operands, region.types(core.operands), stores) &&
         std::ranges::equal(results, region.types(core.results), stores) && backend.converts(core, operands, results);
}

// The sums of an independent scan start from zeros, whatever the type.
bool has_legal_bands(const Graph& graph, const Node& node) {
  const auto is_sum = [](const Type& type) { return type.dtype != DType::kBool; };
  return node.is(op::kScan) && node.attributes[attr::kLength] > 0 &&
         std::ranges::all_of(sublist(graph.types(node.results), 0, node.attributes[attr::kCarried]), is_sum);
}

}  // namespace

void check_lowered(const Graph& graph, const Backend& backend) {
  for (const Node& node : graph.nodes) {
    const bool is_stored = &core_of(node) != &node;
    if (!is_legal(graph, node, backend) || (is_stored && !is_legal_storage(graph, node, backend)) ||
        (node.attributes.has(attr::kIndependent) && !has_legal_bands(graph, node))) {
      fail("there is no kernel for its {}({})", core_of(node).op->name, join(graph.types(node.operands)));
    }
    for (const Region& region : node.regions) check_lowered(*region, backend);
  }
}

}  // namespace gradloom::loom
