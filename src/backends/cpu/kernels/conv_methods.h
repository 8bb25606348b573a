// The implementations that make_conv chooses between. Each takes a valid shape.
#pragma once

#include "backends/cpu/kernels/conv.h"

namespace gradloom::cpu {

// For as many groups as there are input channels and output channels.
std::shared_ptr<const Conv> make_depthwise_conv(const ConvShape& shape, ConvPass pass);

// Its rounding error is about twice that of a direct sum, and an infinity or NaN spreads over a 4x4 tile.
bool suits_winograd(const ConvShape& shape);
std::shared_ptr<const Conv> make_winograd_conv(const ConvShape& shape, ConvPass pass);

// For one group.
std::shared_ptr<const Conv> make_patch_weight_grad(const ConvShape& shape);

// For any shape but the one that make_conv warns of. oneDNN calls malloc about twenty times in each run.
std::shared_ptr<const Conv> make_onednn_conv(const ConvShape& shape, ConvPass pass);

}  // namespace gradloom::cpu
