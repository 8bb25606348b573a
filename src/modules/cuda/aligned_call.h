// The libraries' fast kernels need aligned arrays. Nearly all arrays are; the exception is a view at an odd offset.
#pragma once

#include "backends/cuda/driver.h"

namespace gradloom::cuda {

class Gpu;

constexpr int64_t kVectorBytes = 16;
constexpr int64_t kScratchAlignment = 256;

// A LibraryCall that needs its pointers to be aligned.
struct AlignedCall {
  struct Array {
    int64_t bytes;
    bool is_result = false;
    int64_t alignment = kVectorBytes;
  };

  Call call;
  std::vector<Array> arrays;  // one for each pointer but the scratch
  int64_t scratch_bytes = 0;

  // With room to align it.
  int64_t unaligned_scratch_bytes() const { return scratch_bytes == 0 ? 0 : scratch_bytes + kScratchAlignment; }
};

// An array that is out of line goes through a copy, in memory that the stream takes and gives back in its own order.
// That can be captured, costs the plan nothing, and gives the same bits wherever the array lies.
LibraryCall for_any_alignment(const Gpu& gpu, AlignedCall aligned);

}  // namespace gradloom::cuda
