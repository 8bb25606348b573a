// Exporters deliver GELU, the norms and attention in pieces. This finds them again, so that each gets its own kernel
// and a backward pass that keeps little. The pieces stay if something else reads them.
#include <array>
#include <cmath>
#include <numbers>

#include "ir/rewrite.h"
#include "ops/ops.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

using enum ScalarOp;

// Constants were rounded to float, and often to fewer digits in the source.
bool is_near(double found, double expected) { return std::abs(found - expected) <= 1e-6 * std::abs(expected); }

// The first value that `match(a, b)` gives for the operands of a commutative `op`, taken either way round.
template <class Match>
Value either_way(Value y, ScalarOp op, const Match& match) {
  if (!y.is(op)) return {};
  const Value found = match(y.operand(0), y.operand(1));
  return found ? found : match(y.operand(1), y.operand(0));
}

// Looks through products and quotients by uniform constants, and multiplies those into `scale`.
Value unscaled(Value y, double& scale) {
  while (y.is(kMul) || y.is(kDiv)) {
    const size_t variable = y.is(kMul) && splat_value(y.operand(0)) ? 1 : 0;
    const std::optional<double> factor = splat_value(y.operand(1 - variable));
    if (!factor) break;
    scale *= y.is(kMul) ? *factor : 1 / *factor;
    y = y.operand(variable);
  }
  return y;
}

using Cubic = std::array<double, 4>;

// The coefficients of y as a polynomial in x, if it is a short expression of that kind.
std::optional<Cubic> as_cubic(Value y, Value x, int depth = 6) {
  double scale = 1;
  y = unscaled(y, scale);
  if (y == x) return Cubic{0, scale};
  if (const std::optional<double> number = splat_value(y)) return Cubic{*number * scale};
  if (depth == 0 || !(y.is(kAdd) || y.is(kMul))) return std::nullopt;
  const std::optional<Cubic> a = as_cubic(y.operand(0), x, depth - 1);
  const std::optional<Cubic> b = as_cubic(y.operand(1), x, depth - 1);
  if (!a || !b) return std::nullopt;
  Cubic result = {};
  for (size_t i = 0; i < 4; ++i) {
    if (y.is(kAdd)) result[i] = scale * ((*a)[i] + (*b)[i]);
    for (size_t j = 0; y.is(kMul) && j < 4; ++j) {
      const double term = scale * (*a)[i] * (*b)[j];
      if (i + j < 4) result[i + j] += term;
      if (i + j >= 4 && term != 0) return std::nullopt;
    }
  }
  return result;
}

// x (1 + f(p(x))) / 2, with the half anywhere.
Value match_gelu(Value y) {
  constexpr double kLinear = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  double outer_scale = 1;
  return either_way(unscaled(y, outer_scale), kMul, [&](Value factor, Value gate) {
    double scale = outer_scale;
    const Value x = unscaled(factor, scale);
    return either_way(unscaled(gate, scale), kAdd, [&](Value one, Value f) -> Value {
      if (scale != 0.5 || splat_value(one) != 1 || !(f.is(kErf) || f.is(kTanh))) return {};
      const Cubic expected = f.is(kErf) ? Cubic{0, 1 / std::numbers::sqrt2} : Cubic{0, kLinear, 0, kLinear * 0.044715};
      const std::optional<Cubic> found = as_cubic(f.operand(0), x);
      return found && std::ranges::equal(*found, expected, is_near) ? elementwise(f.is(kErf) ? kGelu : kGeluTanh, {x})
                                                                    : Value();
    });
  });
}

bool is_last_axis(const Ints& axes, Value x) { return axes == Ints{x.rank() - 1}; }

// The value for each row that `y` repeats along its last axis.
Value per_row(Value y) {
  return y.is(op::kBroadcast) && is_last_axis(y.attributes()[attr::kAxes], y) ? before_reshapes(y.operand(0)) : Value();
}

// The x that `y` sums over the last axis, dividing by `count`.
Value summed(Value y, int64_t count) {
  double scale = 1;
  y = before_reshapes(unscaled(before_reshapes(y), scale));
  const bool matches = y.is(op::kReduceSum) && is_last_axis(y.attributes()[attr::kAxes], y.operand(0));
  return matches && is_near(scale * static_cast<double>(count), 1) ? y.operand(0) : Value();
}

// x / sqrt(mean(x^2) + epsilon), given the root. It is a layer norm if x is centred.
Value match_norm(Value x, Value root) {
  if (!root || !root.is(kSqrt)) return {};
  return either_way(before_reshapes(root.operand(0)), kAdd, [&](Value mean_square, Value epsilon) -> Value {
    const Value squares = summed(mean_square, x.dim(-1));
    if (!splat_value(epsilon) || !squares || !squares.is(kMul) || squares.operand(0) != x || squares.operand(1) != x) {
      return {};
    }
    const Value mean = x.is(kSub) ? per_row(x.operand(1)) : Value();
    const bool is_centered = mean && summed(mean, x.dim(-1)) == x.operand(0);
    return is_centered ? layer_norm(x.operand(0), {}, {}, *splat_value(epsilon))
                       : rms_norm(x, {}, *splat_value(epsilon));
  });
}

Value match_norm(Value y) {
  if (y.is(kDiv)) return match_norm(y.operand(0), per_row(y.operand(1)));
  return either_way(y, kMul, [](Value x, Value factor) {
    factor = per_row(factor);
    const bool is_reciprocal = factor && factor.is(kDiv) && splat_value(factor.operand(0)) == 1;
    return is_reciprocal ? match_norm(x, before_reshapes(factor.operand(1))) : Value();
  });
}

// A norm with no scale or no bias takes in the one that follows it.
Value match_norm_affine(Value y) {
  const bool is_scale = y.is(kMul);
  return either_way(y, is_scale ? kMul : kAdd, [&](Value norm, Value spread) -> Value {
    const bool has_no_bias =
        norm.is(op::kLayerNorm) ? splat_value(norm.operand(2)) == 0 : norm.is(op::kRmsNorm) && is_scale;
    if (!has_no_bias || (is_scale && splat_value(norm.operand(1)) != 1) || !spread.is(op::kBroadcast)) return {};
    const Value vector = spread.operand(0);
    if (vector.size() != y.dim(-1) || contains(spread.attributes()[attr::kAxes], y.rank() - 1)) return {};
    Values operands = {norm.operand(0), norm.operand(1)};
    if (norm.is(op::kLayerNorm)) operands.push_back(norm.operand(2));
    operands[is_scale ? 1 : 2] = reshape(vector, {y.dim(-1)});
    return y.builder().copy(*norm.producer(), operands)[0];
  });
}

Value match_softmax(Value y) {
  if (y.is(kLog) && y.operand(0).is(op::kSoftmax)) return log_softmax(y.operand(0).operand(0));
  const Value sums = y.is(kDiv) && y.operand(0).is(kExp) ? per_row(y.operand(1)) : Value();
  return sums && summed(sums, 1) == y.operand(0) ? softmax(y.operand(0).operand(0)) : Value();
}

// PyTorch's export turns the NaNs of a wholly masked row into zeros.
Value before_nan_guard(Value p) {
  if (!p.is(kSelect) || splat_value(p.operand(1)) != 0 || !p.operand(0).is(kNot)) return p;
  const Value test = p.operand(0).operand(0);
  return test.is(kEqual) && test.operand(0) == p.operand(2) && test.operand(1) == p.operand(2) ? p.operand(2) : p;
}

// A mask of the scores' four axes, with length 1 again on those of the first three that it repeats along.
Value compact_mask(Value mask, const Shape& scores) {
  if (!mask.is(op::kBroadcast) || mask.shape() != scores) return reshape(mask, scores);
  const Value compact = unsqueeze(mask.operand(0), mask.attributes()[attr::kAxes]);
  return broadcast_to(compact, chain(sublist(compact.shape(), 0, 3), Shape{scores[3]}));
}

// y is the product of softmax(scores + mask) and the values.
Value match_attention(Value y, Value scores, Value mask, Masking masking) {
  double scale = 1;
  scores = before_batch_reshapes(unscaled(before_batch_reshapes(scores), scale));
  if (!scores.is(op::kMatmul) || scores.producer()->operands.size() != 2) return {};
  const Shape heads = y.rank() == 4 ? sublist(y.shape(), 0, 2) : Shape{element_count(y.shape(), 0, y.rank() - 2), 1};
  const auto arrange = [&](Value x, bool is_transposed) {
    if (is_transposed) x = matrix_transpose(x);
    return swap_heads(reshape(x, chain(heads, Shape{x.dim(-2), x.dim(-1)})));
  };
  const Value q = arrange(unscaled(scores.operand(0), scale), scores.attributes()[attr::kTransposeA]);
  const Value k = arrange(unscaled(scores.operand(1), scale), !scores.attributes()[attr::kTransposeB]);
  const Value v = arrange(y.operand(1), y.attributes()[attr::kTransposeB]);
  if (mask) mask = compact_mask(mask, chain(heads, Shape{q.dim(1), k.dim(1)}));
  return reshape(swap_heads(attention(q, k, v, mask, scale, masking)), y.shape());
}

Value match_attention(Value y) {
  if (!y.is(op::kMatmul) || y.rank() < 3 || y.producer()->operands.size() != 2 || y.attributes()[attr::kTransposeA])
    return {};
  const Value guarded = before_batch_reshapes(y.operand(0));
  const Value p = before_nan_guard(guarded);
  if (!p.is(op::kSoftmax)) return {};
  const Masking::Guard guard = p == guarded ? Masking::Guard::kNone : Masking::Guard::kAll;
  const Value logits = before_batch_reshapes(p.operand(0));
  if (logits.is(kAdd)) {
    return either_way(logits, kAdd,
                      [&](Value scores, Value mask) { return match_attention(y, scores, mask, {.guard = guard}); });
  }
  for (const size_t hidden : {1, 2}) {
    if (!logits.is(kSelect) || splat_value(logits.operand(hidden)) != -INFINITY) continue;
    Value shown = hidden == 1 ? ~logits.operand(0) : logits.operand(0);
    if (logits.operand(0).is(op::kBroadcast)) {  // so that the mask stays small
      shown = unsqueeze(logits.operand(0).operand(0), logits.operand(0).attributes()[attr::kAxes]);
      if (hidden == 1) shown = ~shown;
    }
    const Value mask = select(shown, 0, scalar(y.builder(), y.dtype(), -INFINITY));
    return match_attention(y, logits.operand(3 - hidden), broadcast_to(mask, logits.shape()),
                           {.hides = true, .guard = guard});
  }
  return match_attention(y, logits, {}, {.guard = guard});
}

}  // namespace

Graph recognize_composites(const Graph& graph) {
  constexpr std::array<Value (*)(Value), 5> kMatchers = {match_gelu, match_norm, match_norm_affine, match_softmax,
                                                         match_attention};
  return rewrite(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    Values results = builder.copy(node, operands);
    if (!is_float(results[0].dtype()) || results[0].size() == 0) return results;
    for (const auto match : kMatchers) {
      if (const Value composite = match(results[0])) return Values{composite};
    }
    return results;
  });
}

}  // namespace gradloom
