// Packing buffers into one arena.
#pragma once

#include <optional>

#include "base/shape.h"

namespace gradloom {

// A part of the arena, and the steps during which it is in use, both included.
struct Allocation {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
  std::optional<Type> type;  // of the first value that it holds; none for a kernel's scratch
  int result = 0;            // which of its kernel's results that is
};

struct Packing {
  Ints offsets;  // aligned
  int64_t bytes = 0;
  int64_t lower_bound = 0;  // the most bytes in use at one step
};

// Places the largest buffers first, each in the smallest gap that is free for all its life.
Packing pack(const std::vector<Allocation>& buffers);

}  // namespace gradloom
