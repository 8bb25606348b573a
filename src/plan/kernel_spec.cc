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

bool KernelSpec::is_compound() const { return is(op::kJoined) || attributes.has(attr::kIndependent); }

const Origin& KernelSpec::maker_of(size_t result) const {
  return is_compound() ? regions[0]->producer(regions[0]->outputs[result])->origin : origin;
}

Type KernelSpec::whole_type(size_t result) const {
  Type type = results[result];
  if (attributes.has(attr::kIndependent) && std::cmp_greater_equal(result, attributes[attr::kCarried]) &&
      type.rank() > 1)
    type.shape = chain(Shape{type.shape[0] * type.shape[1]}, sublist(type.shape, 2));
  return type;
}

std::string KernelSpec::name() const {
  if (regions.empty()) return std::string(op->name);
  const Graph& region = *regions[0];
  std::set<std::string_view> names;
  for (const Node& inner : region.nodes) {
    if (!is_view(inner) && (inner.op->kind == OpKind::kOther) == is_compound()) names.insert(core_of(inner).op->name);
  }
  return strf("{}({})", attributes.has(attr::kIndependent) ? "bands" : op->name, join(names, " "));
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
