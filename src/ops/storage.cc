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

Values add_stored(Builder& builder, const Node& core, const Values& operands, const Types& results) {
  Builder inner(builder.origin());
  Values values = inner.inputs(types_of(operands));
  for (Value& value : values) value = is_half(value.dtype()) ? convert(value, DType::kF32) : value;
  values = inner.copy(core, values);
  for (size_t i = 0; i < values.size(); ++i) values[i] = convert(values[i], results[i].dtype);
  return builder.add_multiple(op::kFused, operands, {}, {make_region(inner.finish(values))});
}

}  // namespace gradloom
