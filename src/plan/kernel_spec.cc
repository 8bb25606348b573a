#include "plan/kernel_spec.h"

#include <set>

#include "ir/text.h"
#include "ops/flops.h"
#include "ops/ops.h"
#include "ops/storage.h"

namespace gradloom {

KernelSpec KernelSpec::of(const Graph& graph, const Node& node) {
  const Node& core = core_of(node);
  std::vector<Tensor> constants;
  for (const ValueId operand : node.operands) {
    const Node* producer = graph.producer(operand);
    if (producer != nullptr && producer->is(op::kConstant)) constants.push_back(producer->attributes[attr::kValue]);
  }
  return {.op = core.op,
          .attributes = core.attributes,
          .operands = graph.types(node.operands),
          .results = graph.types(node.results),
          .regions = core.regions,
          .constants = std::move(constants),
          .origin = node.origin,
          .flops = count_flops(graph, node),
          .traffic = count_traffic(graph, node)};
}

std::string KernelSpec::name() const {
  if (regions.empty()) return std::string(op->name);
  std::set<std::string_view> names;
  for (const Node& inner : regions[0]->nodes) {
    if (inner.op->kind == OpKind::kElementwise || inner.op->kind == OpKind::kReduction) names.insert(inner.op->name);
  }
  if (attributes.has(attr::kIndependent)) {
    names.clear();
    for (const Node& inner : regions[0]->nodes) {
      if (inner.op->kind == OpKind::kOther && !is_view(inner)) names.insert(core_of(inner).op->name);
    }
    return strf("bands({})", join(names, " "));
  }
  return strf("{}({})", op->name, join(names, " "));
}

Region KernelSpec::as_region() const {
  if (is(op::kFused)) return regions[0];
  Builder builder(origin);
  return make_region(builder.finish(builder.add_multiple(*op, builder.inputs(operands), attributes, regions)));
}

std::string to_string(const KernelSpec& spec) {
  return strf("{}({}){} -> {}", spec.name(), join(spec.operands), to_text(spec.attributes), join(spec.results));
}

}  // namespace gradloom
