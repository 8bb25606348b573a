// Computes in f32 all that a graph computes in 16 bits. Without loss scaling, 16-bit gradients underflow.
#include "ir/rewrite.h"
#include "ops/ops.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

DType widened(DType dtype) { return is_half(dtype) ? DType::kF32 : dtype; }

Values replay_wide(Builder& builder, const Graph& graph, const Values& inputs);

Region wide_region(const Graph& region) {
  Builder builder;
  Types types = region.types(region.inputs);
  for (Type& type : types) type.dtype = widened(type.dtype);
  return make_region(builder.finish(replay_wide(builder, region, builder.inputs(types))));
}

Values replay_wide(Builder& builder, const Graph& graph, const Values& inputs) {
  return replay(builder, graph, inputs, [&](Builder& /*builder*/, const Node& node, const Values& operands) -> Values {
    const DType result = widened(graph.type(node.results[0]).dtype);
    if (node.is(op::kConstant)) return {convert(builder.copy(node, {})[0], result)};
    if (node.is(elementwise_op(ScalarOp::kConvert))) return {convert(operands[0], result)};
    // A table is often far larger than the rows that are taken from it.
    if (node.is(op::kGather))
      return {convert(builder.copy(node, {before_widening(operands[0]), operands[1]})[0], result)};
    Regions regions;
    for (const Region& region : node.regions) regions.push_back(wide_region(*region));
    return builder.add_multiple(*node.op, operands, node.attributes, regions);
  });
}

}  // namespace

Graph widen_halves(const Graph& graph) {
  Builder builder;
  Values inputs = builder.inputs_like(graph);
  for (Value& input : inputs) input = convert(input, widened(input.dtype()));
  Values outputs = replay_wide(builder, graph, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Node* producer = outputs[i].producer();
    const Builder::Scope scope(builder, producer != nullptr ? producer->origin : Origin());
    outputs[i] = convert(outputs[i], graph.type(graph.outputs[i]).dtype);
  }
  return remove_dead_nodes(builder.finish(outputs));
}

}  // namespace gradloom
