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

// For each axis of the result, its position if the first operand's axes lay where `permutation` says. An axis that the
// operator adds stays behind the one before it.
Ints result_order(const NodeSlots& slots, const Ints& permutation) {
  const int64_t rank = slots.rank(slots.result);
  if (rank == slots.rank(0)) return permutation;
  Ints keys;
  for (int64_t axis = 0, source = -1; axis < rank; ++axis) {
    const int64_t along = slots.axes_along(axis).value()[0];
    if (along != AxisLoop::kWhole) source = permutation[along];
    keys.push_back(source * rank + axis);
  }
  return ranks_of(keys);
}

Value sink(const Node& node, const NodeSlots& slots, const Values& operands, Value transposed) {
  const Ints& permutation = transposed.attributes()[attr::kPermutation];
  if (node.is(op::kTranspose)) return permuted(transposed, node.attributes[attr::kPermutation]);
  if (node.is(op::kReshape)) {
    return transposed.size() > 1 ? sink_past_reshape(transposed.operand(0), permutation, slots.shape(1)) : Value();
  }
  // Where several operands give the result its axes, as a gather's do, the operator fixes their order.
  const bool is_free = operands.size() == 1 || slots.rank(slots.result) == slots.rank(0);
  if (node.op->axes.order != AxisOrder::kAny || !is_free) return {};

  Values inner = operands;
  for (Value& operand : inner) {
    if (operand.rank() == transposed.rank()) operand = permuted(operand, inverse_permutation(permutation));
  }
  const Ints order = result_order(slots, permutation);
  const Attributes attributes =
      slots.rearranged(permutation, order, pick(slots.shape(slots.result), inverse_permutation(order)));
  return transpose(transposed.builder().add(*node.op, inner, attributes), order);
}

}  // namespace

Graph sink_transposes(const Graph& graph) {
  return rewrite(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    // A small table that is only repeated, as rotary angles are, does not decide the layout of what it meets.
    const auto is_repeated = [](Value x) { return (x.is(op::kTranspose) ? x.operand(0) : x).is(op::kBroadcast); };
    const bool are_repeated = std::ranges::all_of(operands, is_repeated);
    const auto transposed = std::ranges::find_if(
        operands, [&](Value x) { return x.is(op::kTranspose) && (are_repeated || !is_repeated(x)); });
    const Value sunk =
        transposed == operands.end() ? Value() : sink(node, slots_in(graph, node), operands, *transposed);
    return sunk ? Values{sunk} : builder.copy(node, operands);
  });
}

}  // namespace gradloom
