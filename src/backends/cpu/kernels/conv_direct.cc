#include <algorithm>

#include "backends/cpu/kernels/conv.h"
#include "backends/cpu/kernels/sweep.h"

namespace gradloom::cpu {
namespace {

// Calls `visit(x, w, y)` with the indices of the three elements in each term y += x * w.
template <class Visit>
void for_each_term(const ConvShape& shape, const Sweep& sweep, const Visit& visit) {
  const int64_t group_in = shape.in_channels / shape.groups;
  const int64_t group_out = shape.out_channels / shape.groups;
  const int64_t taps = sweep.taps();
  for (int64_t pixel = 0; pixel < shape.batch * sweep.outputs(); ++pixel) {
    const int64_t image = pixel / sweep.outputs();
    sweep.for_each_tap(sweep.place(pixel % sweep.outputs()), [&](int64_t tap, int64_t source) {
      for (int64_t out = 0; out < shape.out_channels; ++out) {
        const int64_t x = (image * sweep.inputs() + source) * shape.in_channels + out / group_out * group_in;
        for (int64_t in = 0; in < group_in; ++in) {
          visit(x + in, (out * group_in + in) * taps + tap, pixel * shape.out_channels + out);
        }
      }
    });
  }
}

}  // namespace

void conv_direct(const ConvShape& shape, ConvPass pass, const double* a, const double* b, double* result) {
  const Sweep sweep(shape.input, shape.window);
  switch (pass) {
    case ConvPass::kForward:
      std::fill_n(result, shape.batch * sweep.outputs() * shape.out_channels, 0.0);
      return for_each_term(shape, sweep, [&](int64_t x, int64_t w, int64_t y) { result[y] += a[x] * b[w]; });
    case ConvPass::kInputGrad:
      std::fill_n(result, shape.batch * sweep.inputs() * shape.in_channels, 0.0);
      return for_each_term(shape, sweep, [&](int64_t x, int64_t w, int64_t y) { result[x] += a[y] * b[w]; });
    case ConvPass::kWeightGrad:
      std::fill_n(result, shape.out_channels * (shape.in_channels / shape.groups) * sweep.taps(), 0.0);
      return for_each_term(shape, sweep, [&](int64_t x, int64_t w, int64_t y) { result[w] += a[x] * b[y]; });
  }
}

}  // namespace gradloom::cpu
