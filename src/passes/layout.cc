// Channels-last layout. The importer wraps each convolution, pooling, batch norm and attention in transposes. This
// moves every transpose down past the operators that work in any layout, until it meets its inverse. It runs before
// autodiff, so the backward pass is made in the same layout.
#include "ir/rewrite.h"
#include "ops/ops.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

// A reshape turns runs of axes into other runs. It can go first if each run is in order in the transpose's operand.
Value sink_past_reshape(Value x, const Ints& permutation, const Shape& shape) {
  Ints sources = permutation;  // of the axes that matter, which are those longer than 1
  std::erase_if(sources, [&](int64_t axis) { return x.dim(axis) == 1; });
  const Shape lengths = pick(x.shape(), sources);
  sources = ranks_of(sources);

  Ints order;  // for each axis of the result, a key that sorts it into its place before the transpose
  const int64_t rank = std::ssize(shape);
  size_t next = 0;
  int64_t run = 0;
  int64_t unspent = 1;  // the part of the run's elements that no axis of the result has taken yet
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (unspent == 1 && shape[axis] > 1) {
      run = sources[next];
      unspent = lengths[next++];
    }
    for (; unspent % shape[axis] != 0; unspent *= lengths[next++]) {
      if (sources[next] != sources[next - 1] + 1) return {};
    }
    unspent /= shape[axis];
    order.push_back(run * rank + axis);
  }
  const Ints rest = ranks_of(order);
  return transpose(reshape(x, pick(shape, inverse_permutation(rest))), rest);
}

Value sink(const Node& node, const Values& operands, Value transposed) {
  Builder& builder = transposed.builder();
  const Ints& permutation = transposed.attributes()[attr::kPermutation];
  const Ints inverse = inverse_permutation(permutation);
  const Value x = transposed.operand(0);
  Attributes attributes = node.attributes;

  if (node.op->kind == OpKind::kElementwise || node.is(op::kConcat) || node.is(op::kStopGradient)) {
    Values inner;
    for (const Value operand : operands) inner.push_back(permuted(operand, inverse));
    if (node.is(op::kConcat)) attributes = attributes.with(attr::kAxis, permutation[attributes[attr::kAxis]]);
    return transpose(builder.add(*node.op, inner, attributes), permutation);
  }
  if (transposed != operands[0]) return {};
  if (node.is(op::kTranspose)) return permuted(transposed, attributes[attr::kPermutation]);
  if (node.is(op::kReshape)) {
    return x.size() > 1 ? sink_past_reshape(x, permutation, attributes[attr::kShape]) : Value();
  }
  if (node.op->kind == OpKind::kReduction) {
    const Ints& axes = attributes[attr::kAxes];
    return transpose(reduce(*node.op, x, pick(permutation, axes)), ranks_of(without(permutation, axes)));
  }
  if (node.is(op::kBroadcast)) {  // each new axis stays behind the axis before it
    const Shape& shape = attributes[attr::kShape];
    const Ints& axes = attributes[attr::kAxes];
    Ints order;
    for (int64_t axis = 0, next = 0, source = -1; axis < std::ssize(shape); ++axis) {
      if (!contains(axes, axis)) source = permutation[next++];
      order.push_back(source * std::ssize(shape) + axis);
    }
    const Ints rest = ranks_of(order);
    return transpose(
        broadcast(x, pick(shape, inverse_permutation(rest)), positions_in(inverse_permutation(rest), axes)), rest);
  }
  if (node.is(op::kSlice) || node.is(op::kPad)) {
    for (const AttributeKey<Ints> key : {attr::kShape, attr::kStarts, attr::kSteps})
      attributes = attributes.with(key, pick(attributes[key], inverse));
  } else if (node.is(op::kGather) && operands[1].rank() == 1) {
    attributes = attributes.with(attr::kAxis, permutation[attributes[attr::kAxis]]);
  } else {
    return {};
  }
  return transpose(builder.add(*node.op, chain(Values{x}, sublist(operands, 1)), attributes), permutation);
}

}  // namespace

Graph sink_transposes(const Graph& graph) {
  return rewrite(graph, [](Builder& builder, const Node& node, const Values& operands) {
    const auto transposed = std::ranges::find_if(operands, [](Value x) { return x.is(op::kTranspose); });
    const Value sunk = transposed == operands.end() ? Value() : sink(node, operands, *transposed);
    return sunk ? Values{sunk} : builder.copy(node, operands);
  });
}

}  // namespace gradloom
