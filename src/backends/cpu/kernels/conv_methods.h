// The implementations that make_conv chooses between. Each takes a valid shape.
#pragma once

#include "backends/cpu/kernels/conv.h"

namespace gradloom::cpu {

std::shared_ptr<const Conv> make_onednn_conv(const ConvShape& shape, ConvPass pass);

}  // namespace gradloom::cpu
