#include "backends/cpu/kernels/conv.h"

#include <algorithm>

#include "backends/cpu/kernels/conv_methods.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/matmul.h"
#include "backends/cpu/kernels/parallel.h"
#include "base/tensor.h"

namespace gradloom::cpu {
namespace {

bool all_equal(const Ints& values, int64_t value) { return std::ranges::count(values, value) == std::ssize(values); }

bool is_depthwise(const ConvShape& shape) {
  return shape.groups == shape.in_channels && shape.groups == shape.out_channels;
}

bool is_pointwise(const ConvShape& shape) {
  const Window& window = shape.window;
  return shape.groups == 1 && all_equal(window.size, 1) && all_equal(window.strides, 1) &&
         all_equal(window.pads_begin, 0) && all_equal(window.pads_end, 0);
}

// With a row for each pixel, y = x wᵀ, dx = dy w and dw = dyᵀ x.
class PointwiseConv final : public Conv {
 public:
  PointwiseConv(const ConvShape& shape, ConvPass pass, DType result)
      : product_(product_for(shape, pass), result), swaps_operands_(pass == ConvPass::kWeightGrad) {}

  int64_t scratch_bytes() const override { return product_.scratch_bytes(); }

  void run(ConstFloatPtr a, ConstFloatPtr b, FloatPtr result, void* scratch) const override {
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

// For a method that reads each element of its first operand many times, and only as f32.
class WidenedConv final : public Conv {
 public:
  WidenedConv(decltype(&make_conv) make, const ConvShape& shape, ConvPass pass, const ConvTypes& types)
      : conv_(make(shape, pass, {DType::kF32, types.b, types.result})),
        size_(shape.batch * (pass == ConvPass::kInputGrad
                                 ? element_count(shape.window.positions(shape.input)) * shape.out_channels
                                 : element_count(shape.input) * shape.in_channels)) {}

  int64_t scratch_bytes() const override { return widened_bytes() + conv_->scratch_bytes(); }

  void run(ConstFloatPtr a, ConstFloatPtr b, FloatPtr result, void* scratch) const override {
    auto* widened = static_cast<float*>(scratch);
    parallel_for(size_, 1,
                 [&](int64_t begin, int64_t end, int) { copy_floats(a + begin, widened + begin, end - begin); });
    conv_->run(widened, b, result, static_cast<std::byte*>(scratch) + widened_bytes());
  }

 private:
  int64_t widened_bytes() const { return round_up(size_ * int64_t{sizeof(float)}, kAlignment); }

  std::shared_ptr<const Conv> conv_;
  int64_t size_;
};

}  // namespace

bool conv_converts(const ConvShape& shape, ConvPass pass, const ConvTypes& types) {
  const DType weights = pass == ConvPass::kWeightGrad ? types.result : types.b;
  return weights == DType::kF32 || (is_pointwise(shape) && !is_depthwise(shape));
}

std::shared_ptr<const Conv> make_conv(const ConvShape& shape, ConvPass pass, const ConvTypes& types) {
  check(!shape.input.empty() && shape.input.size() <= 3, "a convolution has one to three spatial axes, not {}",
        shape.input.size());
  check(shape.groups > 0 && shape.in_channels % shape.groups == 0 && shape.out_channels % shape.groups == 0,
        "{} input and {} output channels do not divide into {} groups", shape.in_channels, shape.out_channels,
        shape.groups);
  shape.window.positions(shape.input);  // fails unless the window fits
  check(conv_converts(shape, pass, types), "this convolution cannot take {} and {} to {}", types.a, types.b,
        types.result);

  if (is_depthwise(shape)) {
    // In three dimensions, each band of rows would convert whole planes.
    if (!is_half(types.a) || shape.input.size() < 3) return make_depthwise_conv(shape, pass, types);
    return std::make_shared<WidenedConv>(make_depthwise_conv, shape, pass, types);
  }
  if (is_pointwise(shape)) return std::make_shared<PointwiseConv>(shape, pass, types.result);
  return suits_winograd(shape) ? make_winograd_conv(shape, pass, types) : make_summing_conv(shape, pass, types);
}

std::shared_ptr<const Conv> make_summing_conv(const ConvShape& shape, ConvPass pass, const ConvTypes& types) {
  const bool is_native = types.a == DType::kBF16 && has_bf16_products();
  if (is_native && pass == ConvPass::kWeightGrad && suits_patches(shape)) return make_patch_weight_grad(shape);
  if (!is_half(types.a) || (is_native && suits_pairs(shape, pass))) return make_indirect_conv(shape, pass, types);
  return std::make_shared<WidenedConv>(make_indirect_conv, shape, pass, types);
}

}  // namespace gradloom::cpu
