// How the general convolutions cut their channels.
#pragma once

#include <algorithm>
#include <vector>

#include "backends/cpu/kernels/conv.h"
#include "backends/cpu/kernels/conv_product.h"

namespace gradloom::cpu {

// Channels are cut into blocks that keep a patch about this long.
constexpr int64_t kPatchLength = 512;

inline int64_t channel_block(int64_t channels, int64_t taps, int64_t length = kPatchLength) {
  const int64_t most = std::max<int64_t>(1, length / std::max<int64_t>(1, taps));
  return channels <= most ? channels : most < kLineFloats ? most : most - most % kLineFloats;
}

// The floats that the table of a patch takes.
inline int64_t table_size(int64_t taps) {
  return round_up(std::max(kPatchLength, taps) * int64_t{sizeof(Lookup)} / int64_t{sizeof(float)}, kLineFloats);
}

// The same pixels, with rows that count from 0.
inline std::span<Lookup> number_rows(std::span<const Lookup> pixels, Lookup* table) {
  for (int64_t i = 0; i < std::ssize(pixels); ++i) table[i] = {pixels[i].offset, i};
  return {table, pixels.size()};
}

// Some of one group's channels.
struct Panel {
  int64_t group;
  int64_t first;  // within the group
  int64_t columns;
  int64_t width;  // with padding
};

inline std::vector<Panel> cut_into_panels(int64_t groups, int64_t channels) {
  std::vector<Panel> panels;
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t first = 0; first < channels; first += widest_panel()) {
      const int64_t columns = std::min(widest_panel(), channels - first);
      panels.push_back({group, first, columns, round_up(columns, vector_lanes())});
    }
  }
  return panels;
}

}  // namespace gradloom::cpu
