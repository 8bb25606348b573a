#include "backends/cpu/kernels/tile_program.h"

#include <cstring>
#include <numeric>

#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/kernels/vector_loops.h"
#include "base/tensor.h"

namespace gradloom::cpu {
namespace {

using Kind = TileStep::Kind;

constexpr int64_t kTileElements = 1024;
// A running sum takes at most this many terms before it is set aside, which bounds its rounding error. A small
// reduction has shorter chunks, so that there are enough to share between threads.
constexpr int64_t kMostTilesPerChunk = 64;
constexpr int64_t kLeastTilesPerChunk = 8;
constexpr int64_t kChunksWanted = 64;

// The longest tile that starts at the same place in each period, or in each few.
int64_t tile_for_period(int64_t period) {
  if (period <= kTileElements) return kTileElements / period * period;
  const int64_t pieces = ceil_div(period, kTileElements);
  return period % pieces == 0 ? period / pieces : kTileElements;
}

bool is_uniform(const TileStep& step) { return step.kind == Kind::kLoad && step.layout->period() == 1; }

ScalarLoop loop_for(const TileProgram& program, const TileStep& step, unsigned uniform) {
  if (step.kind != Kind::kCompute) return nullptr;
  if (step.first_op) return chained_loop(*step.first_op, step.op, step.reversed, uniform);
  return vector_loop(step.op, program.steps[step.arguments.back()].dtype, step.dtype, uniform);
}

// Combines `count` rows into the first, pairwise.
void fold_rows(ScalarLoop combine, std::byte* rows, int64_t count, int64_t length, int64_t width) {
  while (count > 1) {
    const int64_t half = count / 2;
    count -= half;
    combine(rows, rows, rows + count * length * width, nullptr, half * length);
  }
}

}  // namespace

// One thread's registers, which live in its part of the scratch.
class TileKernel::Worker {
 public:
  // Where a step's value is for the tile in hand. A load's register may still hold what the next tile needs.
  struct Cursor {
    const std::byte* data = nullptr;
    int64_t held_phase = -1;
    int64_t held_count = 0;
  };

  Worker(const TileKernel& kernel, void* const* operands, void* const* results, std::byte* memory)
      : kernel_(kernel),
        operands_(operands),
        results_(results),
        registers_(memory),
        cursors_(reinterpret_cast<Cursor*>(memory + kernel.registers_ * kernel.register_bytes_)) {
    std::uninitialized_default_construct_n(cursors_, kernel.slots_.size());
  }

  void run_tile(int64_t begin, int64_t count) {
    const std::vector<TileStep>& steps = kernel_.program_.steps;
    for (size_t i = 0; i < steps.size(); ++i) {
      const TileStep& step = steps[i];
      const Slot& slot = kernel_.slots_[i];
      std::byte* out = step.result >= 0 ? result(step.result) + begin * slot.width : tile_register(slot.register_index);
      if (step.kind == Kind::kLoad) {
        load(step, begin, count, out, cursors_[i]);
        continue;
      }
      if (step.kind == Kind::kPositions) {
        std::iota(reinterpret_cast<int64_t*>(out), reinterpret_cast<int64_t*>(out) + count, begin);
      } else {
        const auto argument = [&](size_t k) {
          return k < step.arguments.size() ? cursors_[step.arguments[k]].data : nullptr;
        };
        prefetch_share(begin + count, slot.share);
        slot.loop(out, argument(0), argument(1), argument(2), count);
      }
      cursors_[i].data = out;
    }
  }

  // Reduces one chunk of rows, for the columns that start at `column`.
  void reduce(int64_t outer, int64_t chunk, int64_t column, std::byte* partials) {
    const Fold& fold = kernel_.program_.fold;
    const std::vector<TileReduction>& reductions = kernel_.program_.reductions;
    const int64_t columns = std::min(kernel_.tile_, fold.inner - column);
    const int64_t first = chunk * kernel_.chunk_rows_;
    const int64_t end = std::min(first + kernel_.chunk_rows_, fold.length);
    for (int64_t row = first; row < end; row += kernel_.tile_rows_) {
      const int64_t count = std::min(kernel_.tile_rows_, end - row) * columns;
      run_tile((outer * fold.length + row) * fold.inner + column, count);
      for (size_t i = 0; i < reductions.size(); ++i) {
        const Accumulator& accumulator = kernel_.accumulators_[i];
        std::byte* total = tile_register(accumulator.register_index);
        const std::byte* terms = cursors_[reductions[i].value].data;
        if (row == first) {
          std::memcpy(total, terms, count * accumulator.width);
        } else {
          accumulator.combine(total, total, terms, nullptr, count);
        }
      }
    }
    for (size_t i = 0; i < reductions.size(); ++i) {
      const auto& [combine, width, register_index, partials_offset] = kernel_.accumulators_[i];
      fold_rows(combine, tile_register(register_index), std::min(kernel_.tile_rows_, end - first), columns, width);
      std::byte* totals = kernel_.chunks_ == 1 ? result(reductions[i].result) : partials + partials_offset;
      std::memcpy(totals + ((chunk * fold.outer + outer) * fold.inner + column) * width, tile_register(register_index),
                  columns * width);
    }
  }

 private:
  std::byte* result(int index) const { return static_cast<std::byte*>(results_[index]); }
  std::byte* tile_register(int index) const { return registers_ + std::max(index, 0) * kernel_.register_bytes_; }

  // Memory would idle while the steps in between run, so each asks for a share of the next tile.
  void prefetch_share(int64_t next_tile, int share) const {
    constexpr int kToSecondLevel = 2;
    for (const auto& [is_result, index, offset, width, bytes] : kernel_.streams_) {
      // A number, because it may lie past the end of the buffer, where a prefetch does no harm but a pointer may not
      // go.
      const auto first =
          reinterpret_cast<std::uintptr_t>((is_result ? results_ : operands_)[index]) + offset + next_tile * width;
      for (int64_t at = share * bytes; at < (share + 1) * bytes; at += kAlignment) {
        __builtin_prefetch(reinterpret_cast<const void*>(first + at), 0, kToSecondLevel);  // NOLINT(*-int-to-ptr)
      }
    }
  }

  void load(const TileStep& step, int64_t begin, int64_t count, std::byte* own_register, Cursor& cursor) const {
    const Strided& layout = *step.layout;
    cursor.data = layout.find(operands_[step.operand], begin, count);
    if (cursor.data != nullptr) return;
    const int64_t phase = begin % layout.period();
    if (phase != cursor.held_phase || count > cursor.held_count) {
      layout.read(operands_[step.operand], begin, count, own_register);
      cursor.held_phase = phase;
      cursor.held_count = count;
    }
    cursor.data = own_register;
  }

  const TileKernel& kernel_;
  void* const* operands_;
  void* const* results_;
  std::byte* registers_;
  Cursor* cursors_;
};

TileKernel::TileKernel(TileProgram program) : program_(std::move(program)), threads_(thread_count()) {
  const std::vector<TileStep>& steps = program_.steps;
  for (const TileStep& step : steps) {
    unsigned uniform = 0;
    for (size_t k = 0; k < step.arguments.size(); ++k) {
      slots_[step.arguments[k]].last_use = static_cast<int>(slots_.size());
      if (is_uniform(steps[step.arguments[k]])) uniform |= 1U << k;
    }
    slots_.push_back({loop_for(program_, step, uniform), size_of(step.dtype)});
  }
  for (const TileReduction& reduction : program_.reductions) {
    slots_[reduction.value].last_use = static_cast<int>(steps.size());
  }
  choose_tiles();
  assign_registers();
  find_streams();
  for (const TileReduction& reduction : program_.reductions) {
    const DType dtype = steps[reduction.value].dtype;
    accumulators_.push_back({vector_loop(reduction.op, dtype, dtype), size_of(dtype), registers_++, partials_bytes_});
    if (chunks_ > 1) {
      partials_bytes_ += round_up(chunks_ * program_.fold.outer * program_.fold.inner * size_of(dtype), kAlignment);
    }
  }
}

void TileKernel::choose_tiles() {
  if (program_.reductions.empty()) {
    int64_t period = 1;
    for (const TileStep& step : program_.steps) {
      if (period == 1 && step.layout && step.layout->period() < program_.size) period = step.layout->period();
    }
    tile_ = std::min(tile_for_period(period), program_.size);
    return;
  }
  const Fold& fold = program_.fold;
  tile_rows_ = std::clamp<int64_t>(kTileElements / fold.inner, 1, fold.length);
  tile_ = fold.inner <= kTileElements ? tile_rows_ * fold.inner : tile_for_period(fold.inner);
  chunk_rows_ = tile_rows_ * std::clamp(program_.size / tile_ / kChunksWanted, kLeastTilesPerChunk, kMostTilesPerChunk);
  chunks_ = ceil_div(fold.length, chunk_rows_);
}

// A load keeps its register from tile to tile. Other values take one that is free.
void TileKernel::assign_registers() {
  std::vector<int> free;
  for (int i = 0; i < std::ssize(slots_); ++i) {
    const TileStep& step = program_.steps[i];
    Slot& slot = slots_[i];
    register_bytes_ = std::max(register_bytes_, round_up(tile_ * slot.width, kAlignment));
    // A loop may write over an argument only if their elements are as wide.
    const auto release_arguments = [&](bool as_wide) {
      for (const int argument : step.arguments) {
        const Slot& used = slots_[argument];
        const bool is_done =
            used.last_use == i && used.register_index >= 0 && program_.steps[argument].kind != Kind::kLoad;
        if (is_done && (used.width == slot.width) == as_wide && std::ranges::count(free, used.register_index) == 0) {
          free.push_back(used.register_index);
        }
      }
    };
    release_arguments(true);
    if (step.kind == Kind::kLoad) {
      if (!step.layout->is_dense()) slot.register_index = registers_++;
    } else if (step.result < 0) {
      if (free.empty()) free.push_back(registers_++);
      slot.register_index = free.back();
      free.pop_back();
    }
    release_arguments(false);
  }
}

void TileKernel::find_streams() {
  int shares = 0;
  for (Slot& slot : slots_) slot.share = slot.loop != nullptr ? shares++ : 0;
  for (size_t i = 0; i < slots_.size() && shares > 1 && program_.size > 16 * tile_; ++i) {
    const TileStep& step = program_.steps[i];
    const int64_t width = slots_[i].width;
    const int64_t share_bytes = round_up(ceil_div(tile_ * width, shares), kAlignment);
    if (step.result >= 0) streams_.push_back({true, step.result, 0, width, share_bytes});
    if (step.layout && step.layout->is_dense()) {
      streams_.push_back({false, step.operand, step.layout->offset() * width, width, share_bytes});
    }
  }
}

int64_t TileKernel::worker_bytes() const {
  return registers_ * register_bytes_ + round_up(std::ssize(slots_) * sizeof(Worker::Cursor), kAlignment);
}

int64_t TileKernel::scratch_bytes() const { return partials_bytes_ + threads_ * worker_bytes(); }

bool TileKernel::can_overwrite(int result, int operand) const {
  const std::vector<TileStep>& steps = program_.steps;
  const auto writer = std::ranges::find(steps, result, &TileStep::result) - steps.begin();
  if (writer == std::ssize(steps)) return false;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].operand != operand) continue;
    const bool is_in_step = steps[i].layout->is_dense() && slots_[i].width == slots_[writer].width;
    if (!is_in_step || slots_[i].last_use > writer) return false;
  }
  return true;
}

void TileKernel::run(void* const* operands, void* const* results, void* scratch) const {
  auto* partials = static_cast<std::byte*>(scratch);
  const auto worker_for = [&](int thread) {
    return Worker(*this, operands, results, partials + partials_bytes_ + thread * worker_bytes());
  };
  const int64_t tile_cost = tile_ * ceil_div(std::ssize(slots_), 4);
  if (program_.reductions.empty()) {
    parallel_for(ceil_div(program_.size, tile_), tile_cost, [&](int64_t begin, int64_t end, int thread) {
      Worker worker = worker_for(thread);
      for (int64_t at = begin * tile_; at < end * tile_; at += tile_) {
        worker.run_tile(at, std::min(tile_, program_.size - at));
      }
    });
    return;
  }
  const Fold& fold = program_.fold;
  const int64_t blocks = ceil_div(fold.inner, tile_);
  const int64_t chunk_cost = tile_cost * ceil_div(std::min(chunk_rows_, fold.length), tile_rows_);
  parallel_for(fold.outer * chunks_ * blocks, chunk_cost, [&](int64_t begin, int64_t end, int thread) {
    Worker worker = worker_for(thread);
    for (int64_t item = begin; item < end; ++item) {
      worker.reduce(item / blocks / chunks_, item / blocks % chunks_, item % blocks * tile_, partials);
    }
  });
  if (chunks_ > 1) combine_chunks(results, partials);
}

void TileKernel::combine_chunks(void* const* results, std::byte* partials) const {
  const int64_t length = program_.fold.outer * program_.fold.inner;
  for (size_t i = 0; i < accumulators_.size(); ++i) {
    const Accumulator& accumulator = accumulators_[i];
    fold_rows(accumulator.combine, partials + accumulator.partials_offset, chunks_, length, accumulator.width);
    std::memcpy(results[program_.reductions[i].result], partials + accumulator.partials_offset,
                length * accumulator.width);
  }
}

}  // namespace gradloom::cpu
