#include "ops/storage.h"

#include "ops/ops.h"

namespace gradloom {

const Node& core_of(const Node& node) {
  if (node.is(op::kFused)) {
    for (const Node& inner : node.regions[0]->nodes) {
      if (inner.op->kind == OpKind::kOther && !inner.is(op::kReshape) && !inner.is(op::kIota)) return inner;
    }
  }
  return node;  // NOLINT(bugprone-return-const-ref-from-parameter): a node lives in its graph
}

Values compute_in_f32(Values operands, const Types& results, const std::function<Values(const Values&)>& compute) {
  for (Value& operand : operands) operand = at_least_f32(operand);
  Values values = compute(operands);
  for (size_t i = 0; i < values.size(); ++i) values[i] = convert(values[i], results[i].dtype);
  return values;
}

Values add_stored(Builder& builder, const Node& core, const Values& operands, const Types& results) {
  Builder inner(builder.origin());
  const Values values =
      compute_in_f32(inner.inputs(types_of(operands)), results, std::bind_front(&Builder::copy, &inner, core));
  return builder.add_multiple(op::kFused, operands, {}, {make_region(inner.finish(values))});
}

}  // namespace gradloom
