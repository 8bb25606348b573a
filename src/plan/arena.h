// Packing buffers into one arena.
#pragma once

#include "base/shape.h"

namespace gradloom {

// Bytes that are in use from one step to another, both included.
struct Lifetime {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct Packing {
  Ints offsets;  // aligned
  int64_t bytes = 0;
  int64_t lower_bound = 0;  // the most bytes in use at one step
};

// Places the largest buffers first, each in the smallest gap that is free for all its life.
Packing pack(const std::vector<Lifetime>& buffers);

}  // namespace gradloom
