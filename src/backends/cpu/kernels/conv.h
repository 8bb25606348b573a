// Convolution and its two gradients.
#pragma once

#include <memory>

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

// One pass over one shape, prepared for the current thread count.
class Conv {
 public:
  virtual ~Conv() = default;
  virtual int64_t scratch_bytes() const = 0;
  // Overwrites `result`. `scratch` is aligned to kAlignment, and keeps nothing between runs.
  virtual void run(const float* a, const float* b, float* result, void* scratch) const = 0;
};

// Picks an implementation by shape and instruction set, never by timing, so every run gives the same bits.
std::shared_ptr<const Conv> make_conv(const ConvShape& shape, ConvPass pass);

// For float64 models: plain loops on one thread.
void conv_direct(const ConvShape& shape, ConvPass pass, const double* a, const double* b, double* result);

}  // namespace gradloom::cpu
