// The transforms of Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), on one thread. They turn the convolution of a 6x6
// patch with a 3x3 filter into 36 products, one at each of 6x6 points, where the direct sum needs 144.
#pragma once

#include "backends/cpu/kernels/float_ptr.h"

namespace gradloom::cpu {

constexpr int64_t kWinogradTile = 4;
constexpr int64_t kWinogradPoints = 36;
// The columns of Planes are a multiple of the grain, and at most a block.
constexpr int64_t kWinogradGrain = 16;
constexpr int64_t kWinogradBlock = 64;

// A dense matrix for each point.
struct Planes {
  float* data;  // aligned to a cache line
  int64_t rows;
  int64_t columns;

  // An odd number of cache lines, so that the 36 values of one element fall in different cache sets.
  int64_t stride() const { return rows * columns | kWinogradGrain; }
  int64_t size() const { return kWinogradPoints * stride(); }
  float* plane(int64_t point) const { return data + point * stride(); }
};

// Images [batch, height, width, channels] under a grid of tiles, which are numbered in row-major order.
struct TiledImages {
  int64_t height;
  int64_t width;
  int64_t channels;
  int64_t tiles_down;
  int64_t tiles_across;
  int64_t pad_top = 0;  // may be negative
  int64_t pad_left = 0;
};

// In these three, a row of the planes is a tile, counting from `first_tile`. A column is a channel, counting from the
// one that `pixels` points to.
void transform_inputs(const TiledImages& images, ConstFloatPtr pixels, int64_t first_tile, Planes planes);
void transform_output_grads(const TiledImages& images, ConstFloatPtr pixels, int64_t first_tile, Planes planes);
// Returns whether the planes were finite.
bool restore_outputs(const TiledImages& images, FloatPtr pixels, int64_t first_tile, Planes planes);

// A matrix whose elements are 3x3 filters. The strides count floats.
struct FilterLayout {
  int64_t row_stride;
  int64_t column_stride;
  bool flipped = false;  // turned by half a turn
};

void transform_filters(FilterLayout layout, const float* filters, Planes planes);
// The filters of a row are adjacent.
void restore_filter_grads(int64_t row_stride, float* filters, Planes planes);

// At each point, sets c to the matrix product a b or aᵀ b, or adds that to it.
void multiply_planes(Planes a, bool transpose_a, Planes b, Planes c, bool accumulate);

}  // namespace gradloom::cpu
