// Runs a kernel's threads as fibers.
#pragma once

#include <array>
#include <cstdint>

namespace gradloom::test {

constexpr int kMaxBlock = 1024;

// What a kernel sees of the GPU. compiler.cc declares it again for the kernels.
struct Machine {
  struct Dim {
    unsigned x, y, z;
  };
  Dim thread, block, block_size, grid_size;
  void (*barrier)();
  unsigned (*shuffle_xor)(unsigned mask, unsigned value, int distance);
};

using Entry = void (*)(const Machine* machine, void* const* pointers);

// One grid runs at a time. Blocks, warps and lanes take their turns in an order that the seed decides, and a warp runs
// on until it meets a barrier. Ends the process if threads disagree about a barrier or a shuffle.
void run_grid(Entry entry, void* const* pointers, const std::array<int64_t, 3>& grid, int block, unsigned seed);

}  // namespace gradloom::test
