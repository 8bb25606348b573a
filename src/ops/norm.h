// The normalising composites. In each, the scale and the bias are vectors along the last axis, and a variance is the
// mean squared deviation.
#pragma once

#include "ir/op.h"

namespace gradloom {

namespace op {
// Statistics over the last axis. The gradients compute them again, so only x is kept for the backward pass.
extern const Op kLayerNorm;      // (x, scale, bias) {epsilon}
extern const Op kLayerNormGrad;  // (x, scale, dy) {epsilon} -> dx, dscale, dbias
extern const Op kRmsNorm;        // (x, scale) {epsilon}
extern const Op kRmsNormGrad;    // (x, scale, dy) {epsilon} -> dx, dscale
// Statistics over all the other axes.
extern const Op kBatchNorm;      // (x, scale, bias) {epsilon} -> y, mean, variance
extern const Op kBatchNormGrad;  // (x, scale, mean, variance, dy) {epsilon} -> dx, dscale, dbias
extern const Op kMoments;        // (x) -> mean, variance
inline constexpr std::array kNormOps = {&kLayerNorm, &kLayerNormGrad, &kRmsNorm, &kRmsNormGrad,
                                        &kBatchNorm, &kBatchNormGrad, &kMoments};
}  // namespace op

// An empty scale is ones, and an empty bias is zeros.
Value layer_norm(Value x, Value scale, Value bias, double epsilon);
Value rms_norm(Value x, Value scale, double epsilon);
Values batch_norm(Value x, Value scale, Value bias, double epsilon);
// Batch normalisation by given statistics.
Value normalize(Value x, Value scale, Value bias, Value mean, Value variance, double epsilon);

}  // namespace gradloom
