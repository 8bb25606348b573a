#pragma once

#include "reference/budget.h"
#include "reference/evaluate.h"

namespace gradloom::reference {

// One node, applied to tensors.
struct Application {
  const Node& node;
  const Tensors& operands;
  Types results;
  Budget& budget;
  const Attributes& attributes = node.attributes;
  const Type& result = results[0];

  const Tensor& operator[](size_t operand) const { return operands[operand]; }
};

// Calls `visit(index)` for each index of `shape`, in row-major order.
template <class Visit>
void for_each_index(const Shape& shape, const Visit& visit) {
  Ints index(shape.size());
  for (bool more = element_count(shape) > 0; more; more = advance(index, shape)) visit(index);
}

// The row-major position of an index.
inline int64_t position_of(const Ints& index, const Shape& shape) {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) position = position * shape[axis] + index[axis];
  return position;
}

using Rule = Tensors (*)(const Application&);

// Each file has the rules of some operators, and gives null for the rest.
Rule movement_rule(const Op& op);
Rule arithmetic_rule(const Op& op);

}  // namespace gradloom::reference
