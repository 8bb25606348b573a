// The target's pixels, sorted into regions that each use one set of taps: the interior, each edge and corner and,
// going backward, each phase of the stride. So no work is spent on padding, or on the zeros between strides.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "backends/cpu/kernels/conv.h"
#include "backends/cpu/kernels/conv_product.h"
#include "backends/cpu/kernels/stencil.h"

namespace gradloom::cpu {

constexpr int64_t kChunkPixels = 96;

// Some of one region's pixels, which are numbered through the whole batch.
struct Chunk {
  std::array<int64_t, 3> bands;  // the region, by its place on each axis
  int64_t first;
  int64_t pixels;
  int64_t taps;
  int64_t work_before = 0;
};

class Regions {
 public:
  // The target is y and the source is x or, if `backward`, the other way round.
  Regions(const ConvShape& shape, bool backward);

  // Work is counted in pixels times taps.
  int64_t work() const { return work_; }
  // The chunks that start within that part of the work. Neighbours in the list are neighbours in the image.
  std::span<const Chunk> chunks(Interval work) const;

  // Both fill the start of `table`. A pixel's offset plus an element's offset is where that element is in the source.
  // A pixel's row is its index in the target.
  std::span<Lookup> list_pixels(const Chunk& chunk, Lookup* table) const;
  // The elements of a patch, for the first `channels`. An element's row is tap * tap_step + channel * channel_step.
  std::span<Lookup> list_patch(const Chunk& chunk, int64_t channels, int64_t tap_step, int64_t channel_step,
                               Lookup* table) const;

 private:
  // Evenly spaced positions on one axis that use the same taps.
  struct Band {
    int64_t first_row;
    int64_t count;
    std::vector<Tap> taps;  // of the first position
  };
  struct Axis {
    Lookup step;  // from one position of a band to the next
    std::vector<Band> bands;
  };

  const Band& band(const Chunk& chunk, int axis) const { return axes_[axis].bands[chunk.bands[axis]]; }
  void cut_into_chunks(int64_t batch);

  std::array<Axis, 3> axes_;
  Lookup image_step_;
  std::vector<Chunk> chunks_;
  int64_t work_ = 0;
};

}  // namespace gradloom::cpu
