// The operators that only move elements, whatever their type.
#include <cstring>

#include "base/shape.h"
#include "ops/ops.h"
#include "reference/rules.h"

namespace gradloom::reference {
namespace {

void copy_element(const Tensor& from, int64_t source, Tensor& to, int64_t destination) {
  const int64_t width = size_of(from.dtype());
  std::memcpy(to.data() + destination * width, from.data() + source * width, width);
}

// result[index] = x[source(index)]
template <class Source>
Tensors read_each(const Application& n, const Source& source) {
  Tensor result = uninitialized(n.result);
  int64_t position = 0;
  for_each_index(n.result.shape, [&](const Ints& index) {
    copy_element(n[0], position_of(source(index), n[0].shape()), result, position++);
  });
  return {result};
}

// result[destination(index)] = x[index]
template <class Destination>
void write_each(const Tensor& x, Tensor& result, const Destination& destination) {
  int64_t position = 0;
  for_each_index(x.shape(), [&](const Ints& index) {
    copy_element(x, position++, result, position_of(destination(index), result.shape()));
  });
}

auto lattice_point(const Attributes& attributes) {
  return [&starts = attributes[attr::kStarts], &steps = attributes[attr::kSteps]](Ints index) {
    for (size_t axis = 0; axis < index.size(); ++axis) index[axis] = starts[axis] + index[axis] * steps[axis];
    return index;
  };
}

// Calls `visit(position in x, position in the gathered tensor)` for each element of the latter.
template <class Visit>
void for_each_indexed(const Application& n, const Visit& visit) {
  const Shape& shape = n[0].shape();
  const int64_t axis = n.attributes[attr::kAxis];
  const int64_t inner = element_count(shape, axis + 1, std::ssize(shape));
  int64_t position = 0;
  for_each_index({element_count(shape, 0, axis), n[1].size(), inner}, [&](const Ints& at) {
    const int64_t row = wrap_index(n[1].data<int64_t>()[at[1]], shape[axis]);
    visit((at[0] * shape[axis] + row) * inner + at[2], position++);
  });
}

Tensors transpose(const Application& n) {
  const Ints inverse = inverse_permutation(n.attributes[attr::kPermutation]);
  return read_each(n, [&](const Ints& index) { return pick(index, inverse); });
}

Tensors broadcast(const Application& n) {
  const Ints kept = without(iota(0, n.result.rank()), n.attributes[attr::kAxes]);
  return read_each(n, [&](const Ints& index) { return pick(index, kept); });
}

Tensors slice(const Application& n) { return read_each(n, lattice_point(n.attributes)); }

Tensors pad(const Application& n) {
  Tensor result = uninitialized(n.result);
  for (int64_t i = 0; i < result.size(); ++i) copy_element(n[1], 0, result, i);
  write_each(n[0], result, lattice_point(n.attributes));
  return {result};
}

Tensors concat(const Application& n) {
  const int64_t axis = n.attributes[attr::kAxis];
  Tensor result = uninitialized(n.result);
  int64_t begin = 0;
  for (const Tensor& part : n.operands) {
    write_each(part, result, [&](Ints index) {
      index[axis] += begin;
      return index;
    });
    begin += part.shape()[axis];
  }
  return {result};
}

Tensors gather(const Application& n) {
  Tensor result = uninitialized(n.result);
  for_each_indexed(n, [&](int64_t source, int64_t destination) { copy_element(n[0], source, result, destination); });
  return {result};
}

Tensors scatter(const Application& n) {
  Tensor result = n[0].clone();
  const int64_t width = size_of(result.dtype());
  const ScalarLoop combine = scalar_loop(n.node.op->scalar, result.dtype(), result.dtype());
  for_each_indexed(n, [&](int64_t destination, int64_t update) {
    std::byte* element = result.data() + destination * width;
    combine(element, n[2].data() + update * width, element, nullptr, 1);
  });
  return {result};
}

}  // namespace

Rule movement_rule(const Op& op) {
  static const std::unordered_map<const Op*, Rule> table = {{&op::kTranspose, transpose}, {&op::kBroadcast, broadcast},
                                                            {&op::kSlice, slice},         {&op::kPad, pad},
                                                            {&op::kConcat, concat},       {&op::kGather, gather}};
  if (is_scatter(op)) return scatter;
  return table.contains(&op) ? table.at(&op) : nullptr;
}

}  // namespace gradloom::reference
