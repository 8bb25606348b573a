// The implementations that make_conv chooses between. Each takes a valid shape, and f32 weights.
#pragma once

#include "backends/cpu/kernels/conv.h"

namespace gradloom::cpu {

// For as many groups as there are input channels and output channels.
std::shared_ptr<const Conv> make_depthwise_conv(const ConvShape& shape, ConvPass pass, const ConvTypes& types);

// Its rounding error is about twice that of a direct sum.
bool suits_winograd(const ConvShape& shape);
std::shared_ptr<const Conv> make_winograd_conv(const ConvShape& shape, ConvPass pass, const ConvTypes& types);

// What make_conv would choose for a dense or grouped convolution if it had no Winograd.
std::shared_ptr<const Conv> make_summing_conv(const ConvShape& shape, ConvPass pass, const ConvTypes& types);

// The weight gradient from a bf16 x, for processors with products of bf16.
bool suits_patches(const ConvShape& shape);
std::shared_ptr<const Conv> make_patch_weight_grad(const ConvShape& shape);

// For any shape. Its first operand is f32, or else bf16 that is multiplied as it is, in pairs of channels. Only
// a processor with products of bf16 may ask whether pairs suit.
bool suits_pairs(const ConvShape& shape, ConvPass pass);
std::shared_ptr<const Conv> make_indirect_conv(const ConvShape& shape, ConvPass pass, const ConvTypes& types);
std::shared_ptr<const Conv> make_indirect_weight_grad(const ConvShape& shape);

}  // namespace gradloom::cpu
