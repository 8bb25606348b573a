// oneDNN's convolution behind our interface. Like ours, it packs the weights in every run.
#pragma once

#include "backends/cpu/kernels/conv.h"

namespace gradloom::cpu {

std::shared_ptr<const Conv> make_onednn_conv(const ConvShape& shape, ConvPass pass);

}  // namespace gradloom::cpu
