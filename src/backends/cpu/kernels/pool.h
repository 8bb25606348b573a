// Max pooling and its gradient. Average pooling is a depthwise convolution.
#pragma once

#include <cstdint>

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
// gives -inf and position 0.
void max_pool(const PoolShape& shape, const float* x, float* y, std::int32_t* where);
void max_pool(const PoolShape& shape, const double* x, double* y, std::int32_t* where);

// dx = 0, then dx[n, where[n, p, c], c] += dy[n, p, c] in order of p.
void max_unpool(int64_t batch, int64_t positions, int64_t input_positions, int64_t channels, const float* dy,
                const std::int32_t* where, float* dx);
void max_unpool(int64_t batch, int64_t positions, int64_t input_positions, int64_t channels, const double* dy,
                const std::int32_t* where, double* dx);

}  // namespace gradloom::cpu
