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

// movement.cc
Tensors transpose(const Application& n);
Tensors broadcast(const Application& n);
Tensors slice(const Application& n);
Tensors pad(const Application& n);
Tensors concat(const Application& n);
Tensors gather(const Application& n);
Tensors scatter(const Application& n);

// arithmetic.cc
Tensors elementwise(const Application& n);
Tensors reduce(const Application& n);
Tensors cum_sum(const Application& n);
Tensors arg_sort(const Application& n);
Tensors matmul(const Application& n);
Tensors conv(const Application& n);
Tensors max_pool(const Application& n);

}  // namespace gradloom::reference
