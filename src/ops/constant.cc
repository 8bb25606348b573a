#include "ops/constant.h"

#include "ops/movement.h"

namespace gradloom {

const Op op::kConstant = {
    .name = "constant",
    .infer = [](const Signature& n) -> Types { return {type_of(n.attributes[attr::kValue])}; },
    .gradient = no_gradient,
};

const Op op::kIota = {
    .name = "iota",
    .infer = [](const Signature& n) -> Types { return {{DType::kI64, n.attributes[attr::kShape]}}; },
    .gradient = no_gradient,
    .axes = {element_loops},
};

Value constant(Builder& builder, Tensor value) {
  return builder.add(op::kConstant, {}, {{attr::kValue, std::move(value)}});
}

Value scalar(Builder& builder, DType dtype, double value) { return constant(builder, filled({dtype, {}}, value)); }

Value full(Builder& builder, const Type& type, double value) {
  return broadcast_to(scalar(builder, type.dtype, value), type.shape);
}

Value positions(Builder& builder, const Shape& shape) { return builder.add(op::kIota, {}, {{attr::kShape, shape}}); }

Value coordinates(Builder& builder, const Shape& shape, int64_t axis) {
  return broadcast_along(positions(builder, {shape.at(axis)}), shape, axis);
}

std::optional<double> splat_value(Value value) {
  while (value.is(op::kBroadcast) || value.is(op::kReshape)) value = value.operand(0);
  if (!value.is(op::kConstant)) return std::nullopt;
  const Tensor& tensor = value.attributes()[attr::kValue];
  if (!is_uniform(tensor)) return std::nullopt;
  double first = 0;
  convert_elements(tensor.dtype(), tensor.data(), DType::kF64, &first, 1);
  return first;
}

}  // namespace gradloom
