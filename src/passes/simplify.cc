// Local rewrites that leave less work. Each rule sees a node's new operands, and gives nothing if it does not apply.
#include <cmath>

#include "ir/rewrite.h"
#include "ops/ops.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

using enum ScalarOp;

// A rewrite can expose another in the nodes that it adds. Chains of those are short, so this is only a backstop.
constexpr int kMaxRounds = 8;

bool swaps_last_axes(Value x) {
  if (!x.is(op::kTranspose)) return false;
  const int64_t rank = x.rank();
  return x.attributes()[attr::kPermutation] == chain(iota(0, rank - 2), Ints{rank - 1, rank - 2});
}

Value simplify_reshape(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (x.is(op::kReshape)) return reshape(x.operand(0), shape);
  if (x.is(op::kBroadcast) && x.operand(0).size() == 1) return broadcast_to(reshape(x.operand(0), {}), shape);
  // Exporters merge the leading axes just to transpose the last two.
  if (swaps_last_axes(x)) {
    const Value source = before_batch_reshapes(x.operand(0));
    if (source != x.operand(0)) return reshape(matrix_transpose(source), shape);
  }
  return {};
}

Value simplify_transpose(Value x, const Ints& permutation) {
  if (x.is(op::kTranspose) || x.is(op::kBroadcast)) return permuted(x, permutation);
  Ints moving = permutation;
  std::erase_if(moving, [&](int64_t axis) { return x.dim(axis) == 1; });
  return std::ranges::is_sorted(moving) ? reshape(x, pick(x.shape(), permutation)) : Value();
}

Value simplify_broadcast(Value x, const Shape& shape, const Ints& axes) {
  if (element_count(shape) == x.size()) return reshape(x, shape);
  if (!x.is(op::kBroadcast)) return {};
  Ints all_axes = chain(axes, pick(without(iota(0, std::ssize(shape)), axes), x.attributes()[attr::kAxes]));
  std::ranges::sort(all_axes);
  return broadcast(x.operand(0), shape, all_axes);
}

// A slice that lies in one part of a concatenation depends on that part alone, and may then be constant.
Value simplify_slice(Value x, const Attributes& attributes) {
  if (!x.is(op::kConcat)) return {};
  const int64_t axis = x.attributes()[attr::kAxis];
  const Shape& shape = attributes[attr::kShape];
  const Ints& steps = attributes[attr::kSteps];
  Ints starts = attributes[attr::kStarts];
  for (size_t i = 0; i < x.producer()->operands.size(); starts[axis] -= x.operand(i++).dim(axis)) {
    const int64_t last = starts[axis] + (shape[axis] - 1) * steps[axis];
    const bool is_inside = std::min(starts[axis], last) >= 0 && std::max(starts[axis], last) < x.operand(i).dim(axis);
    if (is_inside) return slice(x.operand(i), shape, starts, steps);
  }
  return {};
}

Value simplify_matmul(const Node& node, Values operands) {
  Attributes attributes = node.attributes;
  for (const auto& [index, key] : {std::pair(0, attr::kTransposeA), std::pair(1, attr::kTransposeB)}) {
    if (!swaps_last_axes(operands[index])) continue;
    operands[index] = operands[index].operand(0);
    attributes = attributes.with(key, !attributes[key]);
  }
  return attributes == node.attributes ? Value() : operands[0].builder().add(op::kMatmul, operands, attributes);
}

// TensorFlow's "same" padding is often a node of its own, which would copy the image forward and backward.
Value simplify_conv(const Attributes& attributes, Value x, Value weights) {
  if (!x.is(op::kPad) || splat_value(x.operand(1)) != 0 || x.attributes()[attr::kSteps] != Ints(x.rank(), 1)) return {};
  const Value image = x.operand(0);
  if (image.size() == 0 || image.dim(0) != x.dim(0) || image.dim(-1) != x.dim(-1)) return {};
  Window window = window_of(attributes);
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t before = x.attributes()[attr::kStarts][axis + 1];
    window.pads_begin[axis] += before;
    window.pads_end[axis] += x.dim(axis + 1) - image.dim(axis + 1) - before;
  }
  return conv(image, weights, window, attributes[attr::kGroups]);
}

// Exporters repeat each head of the keys and values for its run of queries, which attention does without a copy.
Value simplify_attention(const Node& node, Values operands) {
  for (const size_t i : {1, 2}) {
    const Value x = operands[i];
    const Value repeated = x.is(op::kReshape) ? x.operand(0) : x;
    if (!repeated.is(op::kBroadcast) || repeated.attributes()[attr::kAxes].size() != 1) return {};
    const int64_t axis = repeated.attributes()[attr::kAxes][0];
    const int64_t run = repeated.dim(axis);
    if (run < 2 || x.dim(2) % run != 0 || element_count(repeated.shape(), axis + 1, repeated.rank()) != x.dim(3))
      return {};
    operands[i] = reshape(repeated.operand(0), {x.dim(0), x.dim(1), x.dim(2) / run, x.dim(3)});
  }
  return operands[1].dim(2) == operands[2].dim(2) ? operands[0].builder().copy(node, operands)[0] : Value();
}

// A norm of each head is sometimes written with the heads merged into the positions, where they cannot be told apart.
Value simplify_norm(const Node& node, Values operands) {
  const Value x = operands[0];
  if (!x.is(op::kReshape) || x.size() == 0 || x.operand(0).rank() != x.rank() || x.rank() < 3) return {};
  const Value rows = x.operand(0);
  if (rows.dim(-1) == x.dim(-1) || rows.dim(-1) % x.dim(-1) != 0) return {};
  operands[0] =
      reshape(rows, chain(sublist(rows.shape(), 0, rows.rank() - 1), Shape{rows.dim(-1) / x.dim(-1), x.dim(-1)}));
  return reshape(x.builder().copy(node, operands)[0], x.shape());
}

// The powers that PyTorch also computes without pow.
Value simplify_pow(Value x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (!is_float(x.dtype())) return {};
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return 1 / sqrt(x);
  return exponent == -1 ? 1 / x : Value();
}

bool is_sparse(Value x) { return x.is(op::kScatterAdd) && splat_value(x.operand(0)) == 0; }

// `a` and `b` are tried both ways round.
Value simplify_commutative(ScalarOp op, Value a, Value b) {
  const bool is_bool = a.dtype() == DType::kBool;
  if ((op == kAdd || op == kOr) && splat_value(b) == 0) return a;
  if ((op == kMul || (op == kAnd && is_bool)) && splat_value(b) == 1) return a;
  // An embedding's gradient goes straight into the other gradient of a tied weight, with no dense temporary.
  if (op == kAdd && is_sparse(b)) {
    return a.builder().copy(*b.producer(), {a, b.operand(1), b.operand(2)})[0];
  }
  if (op == kAdd && b.is(op::kReshape) && is_sparse(b.operand(0))) {
    return reshape(reshape(a, b.operand(0).shape()) + b.operand(0), a.shape());
  }
  return {};
}

Value simplify_identities(ScalarOp op, const Values& x) {
  switch (op) {
    case kNeg:
    case kNot: return x[0].is(op) ? x[0].operand(0) : Value();
    case kSub: return splat_value(x[1]) == 0 ? x[0] : Value();
    case kDiv: return splat_value(x[1]) == 1 ? x[0] : Value();
    case kPow: return simplify_pow(x[0], splat_value(x[1]).value_or(NAN));
    case kSelect: return splat_value(x[0]) ? x[splat_value(x[0]) == 1 ? 1 : 2] : Value();
    case kAdd:
    case kMul:
    case kAnd:
    case kOr:
      if (const Value result = simplify_commutative(op, x[0], x[1])) return result;
      return simplify_commutative(op, x[1], x[0]);
    default: return {};
  }
}

// Where all the operands repeat along an axis, computes once and repeats the result.
Value hoist_broadcast(const Node& node, const Values& operands) {
  const Shape& shape = operands[0].shape();
  Ints common = iota(0, std::ssize(shape));
  for (const Value x : operands) {
    std::erase_if(common,
                  [&](int64_t axis) { return !x.is(op::kBroadcast) || !contains(x.attributes()[attr::kAxes], axis); });
  }
  if (common.empty()) return {};
  const Ints others = without(iota(0, std::ssize(shape)), common);
  Values smaller;
  for (const Value x : operands) {
    smaller.push_back(broadcast(x.operand(0), pick(shape, others), positions_in(others, x.attributes()[attr::kAxes])));
  }
  return broadcast(operands[0].builder().copy(node, smaller)[0], shape, common);
}

Value simplify_node(const Node& node, const Values& operands, const Type& result) {
  const Attributes& attributes = node.attributes;
  if (node.is(op::kReshape)) return simplify_reshape(operands[0], result.shape);
  if (node.is(op::kTranspose)) return simplify_transpose(operands[0], attributes[attr::kPermutation]);
  if (node.is(op::kBroadcast)) return simplify_broadcast(operands[0], result.shape, attributes[attr::kAxes]);
  if (node.is(op::kSlice)) return simplify_slice(operands[0], attributes);
  if (node.is(op::kMatmul)) return simplify_matmul(node, operands);
  if (node.is(op::kConv)) return simplify_conv(attributes, operands[0], operands[1]);
  if (node.is(op::kRmsNorm) || node.is(op::kLayerNorm)) return simplify_norm(node, operands);
  if (node.is(op::kAttention)) return simplify_attention(node, operands);
  if (node.op->kind == OpKind::kReduction && operands[0].size() == result.size()) {
    return reshape(operands[0], result.shape);
  }
  if (node.op->kind != OpKind::kElementwise) return {};
  if (const Value simpler = simplify_identities(node.op->scalar, operands)) return simpler;
  return hoist_broadcast(node, operands);
}

}  // namespace

Graph simplify(const Graph& graph) {
  const auto one_round = [](const Graph& old, bool& changed) {
    changed = false;
    return rewrite(old, [&](Builder& builder, const Node& node, const Values& operands) {
      const Value simpler = simplify_node(node, operands, old.type(node.results[0]));
      changed = changed || simpler;
      return simpler ? Values{simpler} : builder.copy(node, operands);
    });
  };
  bool changed = false;
  Graph result = one_round(graph, changed);
  for (int round = 1; changed && round < kMaxRounds; ++round) result = one_round(result, changed);
  return result;
}

}  // namespace gradloom
