#include "passes/match.h"

#include "ops/masked_matmul.h"
#include "ops/ops.h"
#include "ops/quantized.h"

namespace gradloom {

bool only_moves(const Node& node) { return is_view(node) || node.is(op::kPad) || node.is(op::kConcat); }

Value before_widening(Value x) {
  const bool widens = x.is(ScalarOp::kConvert) && x.dtype() == DType::kF32 && is_half(x.operand(0).dtype());
  return widens ? x.operand(0) : x;
}

Value before_reshapes(Value x) {
  while (x.is(op::kReshape)) x = x.operand(0);
  return x;
}

Value before_batch_reshapes(Value x) {
  const auto same_matrices = [](Value a, Value b) {
    return a.rank() >= 2 && b.rank() >= 2 && a.dim(-1) == b.dim(-1) && a.dim(-2) == b.dim(-2);
  };
  while (x.is(op::kReshape) && same_matrices(x, x.operand(0))) x = x.operand(0);
  return x;
}

Value permuted(Value x, const Ints& permutation) {
  if (x.is(op::kTranspose)) return transpose(x.operand(0), pick(x.attributes()[attr::kPermutation], permutation));
  if (!x.is(op::kBroadcast)) return transpose(x, permutation);
  const Ints new_axes = positions_in(permutation, x.attributes()[attr::kAxes]);
  return broadcast(permuted(x.operand(0), ranks_of(without(permutation, new_axes))), pick(x.shape(), permutation),
                   new_axes);
}

Ints positions_in(const Ints& list, const Ints& items) {
  Ints positions = iota(0, std::ssize(list));
  std::erase_if(positions, [&](int64_t position) { return !contains(items, list[position]); });
  return positions;
}

Ints ranks_of(const Ints& items) {
  Ints ranks;
  for (const int64_t item : items) {
    ranks.push_back(std::ranges::count_if(items, [&](int64_t other) { return other < item; }));
  }
  return ranks;
}

}  // namespace gradloom
