// Max pooling and its gradient. Average pooling is a depthwise convolution.
#pragma once

#include <cstdint>

#include "backends/cpu/kernels/float_ptr.h"
#include "base/window.h"

namespace gradloom::cpu {

// x is [batch, input..., channels], and y is [batch, window.positions(input)..., channels].
struct PoolShape {
  int64_t batch;
  int64_t channels;
  Shape input;  // the lengths of one to three spatial axes, with fewer than 2^31 positions in all
  Window window;
};

// `where`, unless null, is shaped like y and gets the row-major spatial position in x of the first maximum. As in
// PyTorch, padding never wins and NaN does, the last if there are several. A window that lies wholly in the padding
// gives -inf and position 0. x and y have one type.
void max_pool(const PoolShape& shape, ConstFloatPtr x, FloatPtr y, std::int32_t* where);
void max_pool(const PoolShape& shape, const double* x, double* y, std::int32_t* where);

// dy is [batch, positions, channels], and dx is [batch, input_positions, channels].
struct UnpoolShape {
  int64_t batch, positions, input_positions, channels;
};

int64_t max_unpool_scratch_bytes(const UnpoolShape& shape, DType dx);
// dx = 0, then dx[n, where[n, p, c], c] += dy[n, p, c] in order of p, in f32.
void max_unpool(const UnpoolShape& shape, ConstFloatPtr dy, const std::int32_t* where, FloatPtr dx, void* scratch);

}  // namespace gradloom::cpu
