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
constexpr int64_t kBlockElements = 256;
// Threads take so many jobs each, so that one that runs slowly can be helped.
constexpr int64_t kJobsPerThread = 8;
constexpr int64_t kLongestShortRow = 256;
constexpr int64_t kLongestTransposedRun = 512;
// A running sum takes at most this many terms before it is set aside, which bounds its rounding error. A small
// reduction has shorter chunks, so that there are enough to share between threads.
constexpr int64_t kMostTilesPerChunk = 64;
constexpr int64_t kLeastTilesPerChunk = 8;
constexpr int64_t kChunksWanted = 64;

// The longest tile that starts at the same place in each period, or in each few.
int64_t tile_for_period(int64_t period) {
  // Runs in registers are fastest on whole blocks.
  for (const int64_t block : {kBlockElements / 4, kBlockElements}) {
    if (std::lcm(period, block) <= kTileElements + kTileElements / 4) period = std::lcm(period, block);
  }
  if (period <= kTileElements + kTileElements / 4) return std::max<int64_t>(kTileElements / period, 1) * period;
  const int64_t pieces = ceil_div(period, kTileElements);
  return period % pieces == 0 ? period / pieces : kTileElements;
}

bool is_uniform(const TileStep& step) { return step.kind == Kind::kLoad && step.layout->period() == 1; }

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
  // A load's register may still hold what the next tile needs.
  struct Held {
    int64_t phase = -1;
    int64_t count = 0;
  };

  // A worker that is not fresh goes on from the last one in this memory.
  Worker(const TileKernel& kernel, void* const* operands, void* const* results, std::byte* memory, bool is_fresh)
      : kernel_(kernel),
        operands_(operands),
        results_(results),
        registers_(memory),
        held_(reinterpret_cast<Held*>(memory + kernel.registers_ * kernel.register_bytes_)),
        values_(reinterpret_cast<const std::byte**>(held_ + kernel.slots_.size())) {
    if (is_fresh) std::uninitialized_default_construct_n(held_, kernel.slots_.size());
  }

  void run_tile(int64_t begin, int64_t count) {
    const std::vector<TileStep>& steps = kernel_.program_.steps;
    const auto home = [&](size_t i) {
      const Slot& slot = kernel_.slots_[i];
      return steps[i].result >= 0 ? result(steps[i].result) + begin * slot.width : tile_register(slot.register_index);
    };
    for (size_t i = 0; i < steps.size(); ++i) {
      values_[i] = steps[i].kind == Kind::kLoad ? load(steps[i], begin, count, home(i), held_[i]) : home(i);
    }
    int share = 0;
    for (const auto& [last, run, loop] : kernel_.passes_) {
      prefetch_share(begin + count, share++);
      const std::vector<int>& arguments = steps[last].arguments;
      const auto argument = [&](size_t k) { return k < arguments.size() ? values_[arguments[k]] : nullptr; };
      if (run) {
        run->run(values_, count);
      } else if (loop != nullptr) {
        loop(home(last), argument(0), argument(1), argument(2), count);
      } else {
        std::iota(reinterpret_cast<int64_t*>(home(last)), reinterpret_cast<int64_t*>(home(last)) + count, begin);
      }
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
        const std::byte* terms = values_[reductions[i].value];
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

  // Reduces each of a tile's short rows. They are turned into columns, so that the lanes work on different ones.
  void reduce_rows(int64_t begin, int64_t count) {
    run_tile(begin, count);
    const int64_t length = kernel_.program_.fold.length, rows = count / length;
    for (size_t i = 0; i < kernel_.accumulators_.size(); ++i) {
      const TileReduction& reduction = kernel_.program_.reductions[i];
      const Accumulator& accumulator = kernel_.accumulators_[i];
      std::byte* columns = tile_register(accumulator.register_index);
      transpose_elements(values_[reduction.value], rows, length, length, accumulator.width, columns);
      fold_rows(accumulator.combine, columns, length, rows, accumulator.width);
      std::memcpy(result(reduction.result) + begin / length * accumulator.width, columns, rows * accumulator.width);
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

  const std::byte* load(const TileStep& step, int64_t begin, int64_t count, std::byte* own_register, Held& held) const {
    const Strided& layout = *step.layout;
    if (const std::byte* found = layout.find(operands_[step.operand], begin, count)) return found;
    const int64_t phase = begin % layout.period();
    if (phase != held.phase || count > held.count) {
      layout.read(operands_[step.operand], begin, count, own_register);
      held = {phase, count};
    }
    return own_register;
  }

  const TileKernel& kernel_;
  void* const* operands_;
  void* const* results_;
  std::byte* registers_;
  Held* held_;
  const std::byte** values_;  // where each step's is, for the tile in hand
};

TileKernel::TileKernel(TileProgram program) : program_(std::move(program)), threads_(thread_count()) {
  const std::vector<TileStep>& steps = program_.steps;
  for (const TileStep& step : steps) {
    for (const int argument : step.arguments) slots_[argument].last_use = static_cast<int>(slots_.size());
    slots_.push_back({size_of(step.dtype)});
  }
  for (const TileReduction& reduction : program_.reductions) {
    slots_[reduction.value].last_use = static_cast<int>(steps.size());
  }
  choose_passes();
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

void TileKernel::choose_passes() {
  const std::vector<TileStep>& steps = program_.steps;
  std::vector<int> run;
  for (int i = 0; i < std::ssize(steps); ++i) {
    const TileStep& step = steps[i];
    if (step.kind == Kind::kLoad) continue;
    const bool computes = step.kind == Kind::kCompute;
    const DType argument = computes ? steps[step.arguments.back()].dtype : step.dtype;
    const bool can_join = computes && RegisterRun::can_hold(step.op, argument, step.dtype);
    if (!can_join || run.size() == RegisterRun::kMostSteps) add_run(std::exchange(run, {}));
    if (can_join) {
      run.push_back(i);
    } else {
      passes_.push_back({.last = i, .loop = computes ? vector_loop(step.op, argument, step.dtype) : nullptr});
    }
  }
  add_run(run);
}

void TileKernel::add_run(const std::vector<int>& steps) {
  if (steps.empty()) return;
  const auto as_argument = [&](int i) {
    const TileStep& step = program_.steps[i];
    return RegisterRun::Argument{i, step.dtype, is_uniform(step),
                                 step.result >= 0 || (step.layout && step.layout->is_dense())};
  };
  std::vector<RegisterRun::Step> run;
  std::vector<int> kept;
  for (const int i : steps) {
    const TileStep& step = program_.steps[i];
    run.push_back({step.op, {}, as_argument(i)});
    for (const int argument : step.arguments) run.back().arguments.push_back(as_argument(argument));
    slots_[i].is_kept = step.result >= 0 || slots_[i].last_use > steps.back() || is_half(step.dtype);
    if (slots_[i].is_kept) kept.push_back(i);
  }
  passes_.push_back({steps.back(), RegisterRun(run, kept)});
}

bool TileKernel::folds_short_rows() const {
  return !program_.reductions.empty() && program_.fold.inner == 1 && program_.fold.length <= kLongestShortRow;
}

void TileKernel::choose_tiles() {
  if (program_.reductions.empty()) {
    int64_t period = 1;
    for (const TileStep& step : program_.steps) {
      if (period == 1 && step.layout && step.layout->period() < program_.size) period = step.layout->period();
    }
    tile_ = tile_for_period(period);
    // A tile that holds as many runs as a cache line has elements uses all of each line.
    for (const TileStep& step : program_.steps) {
      const bool is_transposed = step.layout && step.layout->is_transposed();
      if (is_transposed && step.layout->run_length() <= kLongestTransposedRun)
        tile_ = round_up(kTileElements, 16 * step.layout->run_length());
    }
    tile_ = std::min(tile_, program_.size);
    return;
  }
  const Fold& fold = program_.fold;
  if (folds_short_rows()) {
    tile_ = std::min(2 * kTileElements / fold.length, fold.outer) * fold.length;
    return;
  }
  tile_rows_ = std::clamp<int64_t>(tile_for_period(fold.inner) / fold.inner, 1, fold.length);
  tile_ = std::min(tile_rows_ * fold.inner, tile_for_period(fold.inner));
  chunk_rows_ = tile_rows_ * std::clamp(program_.size / tile_ / kChunksWanted, kLeastTilesPerChunk, kMostTilesPerChunk);
  chunks_ = ceil_div(fold.length, chunk_rows_);
}

// A load keeps its register from tile to tile. Other values take one that was free before their pass.
void TileKernel::assign_registers() {
  std::vector<int> free;
  std::vector<int> in_use;
  auto pass = passes_.begin();
  for (int i = 0; i < std::ssize(slots_); ++i) {
    const TileStep& step = program_.steps[i];
    Slot& slot = slots_[i];
    register_bytes_ = std::max(register_bytes_, round_up(tile_ * slot.width, kAlignment));
    if (step.kind == Kind::kLoad) {
      if (!step.layout->is_dense()) slot.register_index = registers_++;
      continue;
    }
    if (step.result < 0 && slot.is_kept) {
      if (free.empty()) free.push_back(registers_++);
      slot.register_index = free.back();
      free.pop_back();
      in_use.push_back(i);
    }
    if (i < pass->last) continue;
    ++pass;
    std::erase_if(in_use, [&](int value) {
      if (slots_[value].last_use <= i) free.push_back(slots_[value].register_index);
      return slots_[value].last_use <= i;
    });
  }
}

void TileKernel::find_streams() {
  const int64_t shares = std::ssize(passes_);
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
  return registers_ * register_bytes_ +
         round_up(std::ssize(slots_) * (sizeof(Worker::Held) + sizeof(void*)), kAlignment);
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
  const int64_t tile_cost = tile_ * ceil_div(std::ssize(slots_), 4);
  const auto share_out = [&](int64_t items, int64_t cost, const auto& work) {
    const int64_t threads = std::clamp<int64_t>(std::min(items, items * cost / kWorkPerThread), 1, threads_);
    const int64_t jobs = std::min(items, threads * kJobsPerThread);
    parallel_jobs(static_cast<int>(threads), jobs, [&](int64_t job, int64_t previous, int thread) {
      Worker worker(*this, operands, results, partials + partials_bytes_ + thread * worker_bytes(), previous < 0);
      for (int64_t item = items * job / jobs; item < items * (job + 1) / jobs; ++item) work(worker, item);
    });
  };
  if (program_.reductions.empty() || folds_short_rows()) {
    return share_out(ceil_div(program_.size, tile_), tile_cost, [&](Worker& worker, int64_t tile) {
      const int64_t begin = tile * tile_, count = std::min(tile_, program_.size - begin);
      program_.reductions.empty() ? worker.run_tile(begin, count) : worker.reduce_rows(begin, count);
    });
  }
  const Fold& fold = program_.fold;
  const int64_t blocks = ceil_div(fold.inner, tile_);
  const int64_t chunk_cost = tile_cost * ceil_div(std::min(chunk_rows_, fold.length), tile_rows_);
  share_out(fold.outer * chunks_ * blocks, chunk_cost, [&](Worker& worker, int64_t item) {
    worker.reduce(item / blocks / chunks_, item / blocks % chunks_, item % blocks * tile_, partials);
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
