// Attention in the form that a GPU runs: the forward pass keeps what spares the backward pass from repeating it.
#pragma once

#include "ir/op.h"

namespace gradloom {

namespace op {
// (q, k, v, mask?) {as attention, causal?} -> y, statistics
// The statistics are [batch, heads, queries], and mean something only to the gradient's kernel. `causal` says that each
// query sees no later key. Without a mask that is so by itself, and with one it is only what the mask is expected to
// do.
extern const Op kFlashAttention;
extern const Op kFlashAttentionGrad;  // (q, k, v, dy, y, statistics, mask?) {likewise} -> dq, dk, dv
inline constexpr std::array kFlashAttentionOps = {&kFlashAttention, &kFlashAttentionGrad};
}  // namespace op

}  // namespace gradloom
