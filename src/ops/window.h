// Convolution and pooling over one to three spatial axes. Activations are channels last, [batch, space..., channels].
// Weights are as ONNX has them, [out channels, in channels / groups, window...].
#pragma once

#include "base/window.h"
#include "ir/op.h"

namespace gradloom {

namespace op {
// Each has a window's attributes: size, strides, dilations, pads_begin and pads_end.
extern const Op kConv;            // (x, w) {groups}
extern const Op kConvInputGrad;   // (dy, w) {groups, shape}: also known as transposed convolution
extern const Op kConvWeightGrad;  // (x, dy) {groups, shape}
extern const Op kMaxPool;         // (x) -> y, and as i32 the row-major spatial position of each first maximum
// (dy, where) {shape}: adds each element at its spatial position, in zeros. As a pooling's gradient it has that
// window too, which tells a kernel where to look.
extern const Op kMaxUnpool;
inline constexpr std::array kWindowOps = {&kConv, &kConvInputGrad, &kConvWeightGrad, &kMaxPool, &kMaxUnpool};
}  // namespace op

Window window_of(const Attributes& attributes);
// The axes between the batch and the channels.
inline Shape spatial_shape(const Shape& shape) { return sublist(shape, 1, std::ssize(shape) - 1); }

Value conv(Value x, Value weights, const Window& window, int64_t groups);
// The transpose of the convolution whose input has this shape.
Value conv_transpose(Value y, Value weights, const Window& window, int64_t groups, const Shape& input_shape);
Values max_pool(Value x, const Window& window);
// The sum over each window, where padding counts as zero.
Value sum_pool(Value x, const Window& window);

}  // namespace gradloom
