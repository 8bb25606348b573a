// Convolution and its two gradients.
#pragma once

#include <memory>

#include "backends/cpu/kernels/float_ptr.h"
#include "base/window.h"

namespace gradloom::cpu {

// x is [batch, input..., in_channels], w is [out_channels, in_channels / groups, window.size...] as in ONNX, and y is
// [batch, window.positions(input)..., out_channels].
struct ConvShape {
  int64_t batch;
  int64_t in_channels;
  int64_t out_channels;
  int64_t groups;
  Shape input;  // the lengths of one to three spatial axes
  Window window;
};

enum class ConvPass {
  kForward,     // (x, w) -> y
  kInputGrad,   // (dy, w) -> dx
  kWeightGrad,  // (x, dy) -> dw
};

// Scratch is laid out in whole cache lines.
constexpr int64_t kLineFloats = 16;

// How a pass's operands and result are stored.
struct ConvTypes {
  DType a = DType::kF32, b = DType::kF32, result = DType::kF32;
};

// Whether make_conv takes these types. It always takes f32.
bool conv_converts(const ConvShape& shape, ConvPass pass, const ConvTypes& types);

// One pass over one shape, prepared for the current thread count.
class Conv {
 public:
  virtual ~Conv() = default;
  virtual int64_t scratch_bytes() const = 0;
  // Overwrites `result`. `scratch` is aligned to kAlignment, and keeps nothing between runs.
  virtual void run(ConstFloatPtr a, ConstFloatPtr b, FloatPtr result, void* scratch) const = 0;
};

// Picks an implementation by shape and instruction set, never by timing, so every run gives the same bits.
std::shared_ptr<const Conv> make_conv(const ConvShape& shape, ConvPass pass, const ConvTypes& types = {});

}  // namespace gradloom::cpu
