#include "ops/norm.h"

#include "ops/constant.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduce.h"

namespace gradloom {
namespace {

Type channel_type(const Type& x) {
  check(is_float(x.dtype) && x.rank() > 0, "expected floats with at least one axis");
  return {x.dtype, {x.shape.back()}};
}

// The operands are x, then `vectors` vectors, then any gradient of the result. The results are one like x, then
// vectors.
template <int kVectors, int kVectorResults>
Types infer_norm(const Signature& n) {
  const Type vector = channel_type(n[0]);
  for (int i = 1; i < std::ssize(n.operands); ++i) {
    const Type& expected = i <= kVectors ? vector : n[0];
    check(n[i] == expected, "operand {} should be {}", i, expected);
  }
  n.attributes[attr::kEpsilon];
  return chain(Types{n[0]}, Types(kVectorResults, vector));
}

Value row_means(Value x) { return spread_last(reduce_mean(x, {-1}), x); }
Value centered(Value x) { return x - row_means(x); }
Ints leading_axes(Value x) { return iota(0, x.rank() - 1); }
Value channel_sums(Value x) { return reduce_sum(x, leading_axes(x)); }

Value inverse_root(Value mean_square, const Attributes& attributes) {
  return 1 / sqrt(mean_square + attributes[attr::kEpsilon]);
}
Value inverse_rms(Value x, const Attributes& attributes) {
  return spread_last(inverse_root(reduce_mean(square(x), {-1}), attributes), x);
}

Values decompose_rms_norm(const Values& operands, const Attributes& attributes) {
  return {operands[0] * inverse_rms(operands[0], attributes) * operands[1]};
}

Values decompose_rms_norm_grad(const Values& operands, const Attributes& attributes) {
  const Value factor = inverse_rms(operands[0], attributes);
  const Value unit = operands[0] * factor;
  const Value dy = operands[2];
  const Value dunit = dy * operands[1];
  return {factor * (dunit - unit * row_means(dunit * unit)), channel_sums(dy * unit)};
}

// Layer norm is RMS norm after centring.
Values decompose_layer_norm(const Values& operands, const Attributes& attributes) {
  return {decompose_rms_norm({centered(operands[0]), operands[1]}, attributes)[0] + operands[2]};
}

Values decompose_layer_norm_grad(const Values& operands, const Attributes& attributes) {
  const Values gradients = decompose_rms_norm_grad({centered(operands[0]), operands[1], operands[2]}, attributes);
  return {centered(gradients[0]), gradients[1], channel_sums(operands[2])};
}

Values decompose_moments(const Values& operands, const Attributes& /*attributes*/) {
  const Value x = operands[0];
  const Value mean = reduce_mean(x, leading_axes(x));
  return {mean, reduce_mean(square(x - mean), leading_axes(x))};
}

Values decompose_batch_norm(const Values& operands, const Attributes& attributes) {
  const Values moments = operands[0].builder().add_multiple(op::kMoments, {operands[0]});
  const Value y = normalize(operands[0], operands[1], operands[2], moments[0], moments[1], attributes[attr::kEpsilon]);
  return {y, moments[0], moments[1]};
}

// Two passes over the activations, once fused: one for the sums and one for dx. Each subtracts the mean for itself,
// or the difference would be stored between them.
Values decompose_batch_norm_grad(const Values& operands, const Attributes& attributes) {
  const Value x = operands[0];
  const Value mean = operands[2];
  const Value dy = operands[4];
  const auto count = static_cast<double>(element_count(x.shape(), 0, x.rank() - 1));
  const Value factor = inverse_root(operands[3], attributes);
  const Value dbias = channel_sums(dy);
  const Value dscale = channel_sums(dy * (x - mean)) * factor;
  const Value offset = dbias / count;
  const Value slope = dscale * factor / count;
  const Value gain = operands[1] * factor;
  return {(dy - offset - (x - mean) * slope) * gain, dscale, dbias};
}

template <const Op& kGradient>
Values norm_gradient(const Backward& n) {
  return n.dy.builder().add_multiple(kGradient, {n.x, n[1], n.dy}, n.attributes);
}

Values batch_norm_gradient(const Backward& n) {
  if (n.cotangents[1] || n.cotangents[2]) return {};
  return n.dy.builder().add_multiple(op::kBatchNormGrad, {n.x, n[1], n.results[1], n.results[2], n.dy}, n.attributes);
}

Value or_filled(Value vector, Value x, double fill) {
  return vector ? vector : full(x.builder(), channel_type(x.type()), fill);
}

}  // namespace

const Op op::kLayerNorm = {
    .name = "layer_norm",
    .operands = {3},
    .infer = infer_norm<2, 0>,
    .gradient = norm_gradient<op::kLayerNormGrad>,
    .decompose = decompose_layer_norm,
    .axes = kEachRow,
};
const Op op::kLayerNormGrad = {
    .name = "layer_norm_grad",
    .operands = {3},
    .infer = infer_norm<1, 2>,
    .decompose = decompose_layer_norm_grad,
    .axes = {row_loops},
};

const Op op::kRmsNorm = {
    .name = "rms_norm",
    .operands = {2},
    .infer = infer_norm<1, 0>,
    .gradient = norm_gradient<op::kRmsNormGrad>,
    .decompose = decompose_rms_norm,
    .axes = kEachRow,
};
const Op op::kRmsNormGrad = {
    .name = "rms_norm_grad",
    .operands = {3},
    .infer = infer_norm<1, 1>,
    .decompose = decompose_rms_norm_grad,
    .axes = {row_loops},
};

const Op op::kBatchNorm = {
    .name = "batch_norm",
    .operands = {3},
    .infer = infer_norm<2, 2>,
    .gradient = batch_norm_gradient,
    .decompose = decompose_batch_norm,
};
const Op op::kBatchNormGrad = {
    .name = "batch_norm_grad", .operands = {5}, .infer = infer_norm<3, 2>, .decompose = decompose_batch_norm_grad};

const Op op::kMoments = {
    .name = "moments",
    .operands = {1},
    .infer = [](const Signature& n) { return Types(2, channel_type(n[0])); },
    .decompose = decompose_moments,
};

Value layer_norm(Value x, Value scale, Value bias, double epsilon) {
  return x.builder().add(op::kLayerNorm, {x, or_filled(scale, x, 1), or_filled(bias, x, 0)},
                         {{attr::kEpsilon, epsilon}});
}

Value rms_norm(Value x, Value scale, double epsilon) {
  return x.builder().add(op::kRmsNorm, {x, or_filled(scale, x, 1)}, {{attr::kEpsilon, epsilon}});
}

Values batch_norm(Value x, Value scale, Value bias, double epsilon) {
  return x.builder().add_multiple(op::kBatchNorm, {x, or_filled(scale, x, 1), or_filled(bias, x, 0)},
                                  {{attr::kEpsilon, epsilon}});
}

Value normalize(Value x, Value scale, Value bias, Value mean, Value variance, double epsilon) {
  const Value gain = scale / sqrt(variance + epsilon);
  return (x - mean) * gain + bias;
}

}  // namespace gradloom
