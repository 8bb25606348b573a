#pragma once

#include "base/masking.h"
#include "ir/op.h"

namespace gradloom {

namespace op {
// (q, k, v, mask?) {scale, hides?, guard?}: softmax(scale * q k^T + mask) v for each head, under that Masking.
// q, k, v and the result are [batch, positions, heads, depth], which is how projections leave them. k and v may have
// fewer heads, each serving a run of q's. The mask is [batch, heads, queries, keys], where all but the last may be 1.
extern const Op kAttention;
extern const Op kAttentionGrad;  // (q, k, v, dy, mask?) {scale, hides?, guard?} -> dq, dk, dv
inline constexpr std::array kAttentionOps = {&kAttention, &kAttentionGrad};
}  // namespace op

// In both, the mask may be empty.
Value attention(Value q, Value k, Value v, Value mask, double scale, Masking masking = {});
Value masked_softmax(Value scores, Value mask, Masking masking = {});

Masking masking_of(const Attributes& attributes);

// Between [batch, positions, heads, depth] and [batch, heads, positions, depth].
Value swap_heads(Value x);

}  // namespace gradloom
