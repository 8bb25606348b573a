#include "backends/cpu/kernels/conv.h"

#include "backends/cpu/kernels/conv_methods.h"

namespace gradloom::cpu {

std::shared_ptr<const Conv> make_conv(const ConvShape& shape, ConvPass pass) {
  check(!shape.input.empty() && shape.input.size() <= 3, "a convolution has one to three spatial axes, not {}",
        shape.input.size());
  check(shape.groups > 0 && shape.in_channels % shape.groups == 0 && shape.out_channels % shape.groups == 0,
        "{} input and {} output channels do not divide into {} groups", shape.in_channels, shape.out_channels,
        shape.groups);
  shape.window.positions(shape.input);  // fails unless the window fits
  return make_onednn_conv(shape, pass);
}

}  // namespace gradloom::cpu
