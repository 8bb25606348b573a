// The tile interpreter. It runs a chain of elementwise operations on a few kilobytes at a time, so that what passes
// between them stays in the cache, and dispatch costs one call for hundreds of elements. It needs no compiler.
#pragma once

#include <optional>

#include "backends/cpu/kernels/register_run.h"
#include "backends/cpu/kernels/strided.h"
#include "base/scalar_op.h"
#include "base/shape.h"

namespace gradloom::cpu {

// Each step makes one value, which later ones name by its index.
struct TileStep {
  enum class Kind : std::uint8_t { kLoad, kPositions, kCompute };

  Kind kind = Kind::kCompute;
  DType dtype = DType::kF32;
  int operand = -1;  // a load reads this operand of the kernel, through `layout`
  std::optional<Strided> layout;
  ScalarOp op = {};  // a computation applies this to `arguments`, and may go to a result of the kernel
  std::vector<int> arguments;
  int result = -1;
};

struct TileReduction {
  int value;
  ScalarOp op;
  int result;
};

struct TileProgram {
  int64_t size = 0;  // of every value
  std::vector<TileStep> steps;
  std::vector<TileReduction> reductions;
  Fold fold;  // of every reduction
};

// The same program, in which a repeated computation is done once.
TileProgram without_repeats(TileProgram program);

// A reduction's order depends on its shape alone, so its bits are the same on any number of threads.
class TileKernel {
 public:
  explicit TileKernel(TileProgram program);

  int64_t scratch_bytes() const;
  // Whether the result may be the same memory as the operand.
  bool can_overwrite(int result, int operand) const;
  void run(void* const* operands, void* const* results, void* scratch) const;

 private:
  class Worker;

  // Where a step's value is.
  struct Slot {
    int64_t width = 0;
    int register_index = -1;
    int last_use = -1;
    bool is_kept = true;  // or else it never leaves the vector registers
  };
  // One pass over a tile, for the steps up to `last`: a run of them, or else that one alone.
  struct Pass {
    int last;
    std::optional<RegisterRun> run;
    ScalarLoop loop = nullptr;
  };
  // An operand or a result that is walked from end to end.
  struct Stream {
    bool is_result;
    int index;
    int64_t offset;
    int64_t width;
    int64_t share_bytes;
  };
  // Where a reduction keeps its partial results, one [outer, inner] for each chunk of the folded axis.
  struct Accumulator {
    ScalarLoop combine;
    int64_t width;
    int register_index;
    int64_t partials_offset;
  };

  void choose_passes();
  void add_run(const std::vector<int>& steps);
  bool folds_short_rows() const;
  void choose_tiles();
  void assign_registers();
  void find_streams();
  int64_t worker_bytes() const;
  void combine_chunks(void* const* results, std::byte* partials) const;

  TileProgram program_;
  std::vector<Slot> slots_;
  std::vector<Pass> passes_;
  std::vector<Accumulator> accumulators_;
  std::vector<Stream> streams_;
  int threads_;
  int registers_ = 0;
  int64_t register_bytes_ = 0;
  int64_t partials_bytes_ = 0;
  // A tile is `tile_` adjacent elements. In a reduction that is `tile_rows_` whole rows, or else part of one row.
  int64_t tile_ = 0;
  int64_t tile_rows_ = 1;
  int64_t chunk_rows_ = 1;
  int64_t chunks_ = 1;
};

}  // namespace gradloom::cpu
