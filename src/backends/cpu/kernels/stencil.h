// Tables of which source pixels, under which taps, contribute to each target pixel. Padding is never read.
// Offsets and steps count floats, in images of [pixels, channels] and weights of [taps, tap_size].
#pragma once

#include <span>
#include <vector>

#include "backends/cpu/kernels/sweep.h"

namespace gradloom::cpu {

// Where a tap's weights and the source pixel under it are. Each is the sum of a row's part and a column's part.
struct Tap {
  int64_t weights;
  int64_t source;
};

// The taps for one target position on an axis whose taps are `tap_size` floats apart, and pixels `pixel_size`.
std::vector<Tap> taps_at(const SweepAxis& axis, bool backward, int64_t target, int64_t tap_size, int64_t pixel_size);

// Few enough that a vector for each stays in a register.
constexpr int kStripPixels = 8;

// Evenly spaced pixels of one row of the target. If the stencil slides, they have every column tap, and skip the source
// pixels that are padding. Otherwise they all use the same taps, and none of those meets padding.
struct Strip {
  int64_t pixels;
  int64_t target;  // the first pixel
  int64_t target_step;
  int64_t image;  // where the source image starts
  int64_t source_step;
  // The first pixel's taps are every pair of one from each list. Each list is in order of source.
  std::span<const Tap> row_taps;
  std::span<const Tap> column_taps;
  Interval inside;  // if sliding, the source pixels that exist, counted from the first pixel's first tap
};

class Stencil {
 public:
  // The target is the sweep's output and the source is its input or, if `backward`, the other way round.
  Stencil(const Sweep& sweep, int64_t channels, int64_t tap_size, bool backward);

  // Whether the taps across a row are as far apart as the pixels, so that one source pixel serves many.
  bool slides() const { return slides_; }
  int64_t taps_across() const { return taps_across_; }
  int64_t rows_per_image() const { return std::ssize(rows_); }
  int64_t strips_per_row() const { return std::ssize(columns_); }
  // The elements that these rows of the target read, and those that they are. Rows are numbered through the batch.
  Interval source_span(Interval rows) const;
  Interval target_span(Interval rows) const { return {rows.begin * target_row_size_, rows.end * target_row_size_}; }

  // Strips are numbered through the whole batch, and cover each target pixel once.
  template <class Visit>
  void for_each_strip(Interval strips, const Visit& visit) const {
    const int64_t per_row = std::ssize(columns_);
    for (int64_t row = strips.begin / per_row; row * per_row < strips.end; ++row) {
      const int64_t image = row / std::ssize(rows_) * source_size_;
      const std::vector<Tap>& row_taps = rows_[row % std::ssize(rows_)];
      const int64_t end = std::min(per_row, strips.end - row * per_row);
      for (int64_t i = std::max<int64_t>(0, strips.begin - row * per_row); i < end; ++i) {
        const Columns& columns = columns_[i];
        visit(Strip{.pixels = columns.count,
                    .target = row * target_row_size_ + columns.first,
                    .target_step = target_step_,
                    .image = image,
                    .source_step = source_step_,
                    .row_taps = row_taps,
                    .column_taps = columns.taps,
                    .inside = columns.inside});
      }
    }
  }

 private:
  struct Columns {
    int64_t first;
    int64_t count;
    std::vector<Tap> taps;
    Interval inside;
  };

  void cut_evenly(const SweepAxis& axis, bool backward, int64_t channels, int64_t tap_size);
  void cut_where_taps_change(const SweepAxis& axis, bool backward, int64_t channels, int64_t tap_size);

  int64_t taps_across_;
  bool slides_;
  int64_t source_size_;
  int64_t source_row_size_;
  int64_t source_step_;
  int64_t target_row_size_;
  int64_t target_step_;
  std::vector<std::vector<Tap>> rows_;
  std::vector<Columns> columns_;
};

}  // namespace gradloom::cpu
