#include "backends/cpu/kernels/conv.h"

#include <algorithm>

#include "backends/cpu/kernels/conv_methods.h"
#include "backends/cpu/kernels/matmul.h"

namespace gradloom::cpu {
namespace {

bool all_equal(const Ints& values, int64_t value) { return std::ranges::count(values, value) == std::ssize(values); }

bool is_pointwise(const ConvShape& shape) {
  const Window& window = shape.window;
  return shape.groups == 1 && all_equal(window.size, 1) && all_equal(window.strides, 1) &&
         all_equal(window.pads_begin, 0) && all_equal(window.pads_end, 0);
}

// With a row for each pixel, y = x wᵀ, dx = dy w and dw = dyᵀ x.
class PointwiseConv final : public Conv {
 public:
  PointwiseConv(const ConvShape& shape, ConvPass pass)
      : product_(product_for(shape, pass)), swaps_operands_(pass == ConvPass::kWeightGrad) {}

  int64_t scratch_bytes() const override { return product_.scratch_bytes(); }

  void run(const float* a, const float* b, float* result, void* scratch) const override {
    product_.run(swaps_operands_ ? b : a, swaps_operands_ ? a : b, result, scratch);
  }

 private:
  static MatmulShape product_for(const ConvShape& shape, ConvPass pass) {
    const int64_t pixels = shape.batch * element_count(shape.input);
    const int64_t in = shape.in_channels, out = shape.out_channels;
    if (pass == ConvPass::kForward) return {.m = pixels, .n = out, .k = in, .transpose_b = true};
    if (pass == ConvPass::kInputGrad) return {.m = pixels, .n = in, .k = out};
    return {.m = out, .n = in, .k = pixels, .transpose_a = true};
  }

  Matmul product_;
  bool swaps_operands_;
};

}  // namespace

std::shared_ptr<const Conv> make_conv(const ConvShape& shape, ConvPass pass) {
  check(!shape.input.empty() && shape.input.size() <= 3, "a convolution has one to three spatial axes, not {}",
        shape.input.size());
  check(shape.groups > 0 && shape.in_channels % shape.groups == 0 && shape.out_channels % shape.groups == 0,
        "{} input and {} output channels do not divide into {} groups", shape.in_channels, shape.out_channels,
        shape.groups);
  shape.window.positions(shape.input);  // fails unless the window fits

  if (shape.groups == shape.in_channels && shape.groups == shape.out_channels) return make_depthwise_conv(shape, pass);
  if (is_pointwise(shape)) return std::make_shared<PointwiseConv>(shape, pass);
  if (suits_winograd(shape)) return make_winograd_conv(shape, pass);
  return make_indirect_conv(shape, pass);
}

}  // namespace gradloom::cpu
