#include "cuda/host/grid.h"

#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <vector>

namespace gradloom::test {
namespace {

constexpr int kWarp = 32;
constexpr size_t kStackBytes = 96 << 10;

enum class State : std::uint8_t { kAtShuffle, kAtBarrier, kDone };

using Context = void* [5];

struct Fiber {
  Context context;
  State state;
  unsigned offered, received;
  int distance;
};

// Nothing here has a destructor, since a lane may still be running when the process ends.
std::mutex mutex;
Machine machine;
Entry kernel;
void* const* arguments;
Context scheduler;
Fiber fibers[kMaxBlock];
int started = 0;

// swapcontext makes a system call, and is a hundred times slower.
[[gnu::noinline]] void jump(Context& to) { __builtin_longjmp(to, 1); }
void save_and_jump(Context& from, Context& to) {
  if (__builtin_setjmp(from) == 0) jump(to);
}
// Hidden from the optimiser, which would take it that the call changes no other register or variable.
void (*volatile transfer)(Context& from, Context& to) = save_and_jump;

void pause(State state) {
  Fiber& fiber = fibers[machine.thread.x];
  fiber.state = state;
  transfer(fiber.context, scheduler);
}

void insist(bool holds, const char* complaint) {
  if (holds) return;
  std::fprintf(stderr, "test device: %s\n", complaint);
  std::abort();
}

void barrier() { pause(State::kAtBarrier); }

unsigned shuffle_xor(unsigned mask, unsigned value, int distance) {
  insist(mask == ~0U && distance > 0 && distance < kWarp, "only shuffles within whole warps are emulated");
  Fiber& fiber = fibers[machine.thread.x];
  fiber.offered = value;
  fiber.distance = distance;
  pause(State::kAtShuffle);
  return fiber.received;
}

[[noreturn]] void serve() {
  while (true) {
    pause(State::kDone);
    kernel(&machine, arguments);
  }
}

// It runs until its first pause.
void start_next_fiber() {
  ucontext_t first;
  getcontext(&first);
  first.uc_stack = {.ss_sp = std::malloc(kStackBytes), .ss_flags = 0, .ss_size = kStackBytes};
  insist(first.uc_stack.ss_sp != nullptr, "there is no room for a stack");
  makecontext(&first, serve, 0);
  machine.thread.x = started++;
  if (__builtin_setjmp(scheduler) == 0) setcontext(&first);
}

int64_t in_turn(int64_t turn, int64_t count, bool backwards) { return backwards ? count - 1 - turn : turn; }

void run_warp(int first, int count, bool backwards) {
  Fiber* lanes = fibers + first;
  while (true) {
    for (int turn = 0; turn < count; ++turn) {
      machine.thread.x = first + in_turn(turn, count, backwards);
      transfer(scheduler, fibers[machine.thread.x].context);
    }
    const auto shuffling = std::count_if(lanes, lanes + count, [](Fiber& f) { return f.state == State::kAtShuffle; });
    if (shuffling == 0) return;
    insist(shuffling == kWarp, "a part of a warp missed a shuffle");
    for (int lane = 0; lane < kWarp; ++lane) lanes[lane].received = lanes[lane ^ lanes[lane].distance].offered;
  }
}

void run_block(int threads, bool backwards) {
  const int warps = (threads + kWarp - 1) / kWarp;
  while (true) {
    for (int turn = 0; turn < warps; ++turn) {
      const auto first = static_cast<int>(kWarp * in_turn(turn, warps, backwards));
      run_warp(first, std::min(kWarp, threads - first), backwards);
    }
    const auto done = std::count_if(fibers, fibers + threads, [](Fiber& f) { return f.state == State::kDone; });
    if (done == threads) return;
    insist(done == 0, "a part of a block missed a barrier");
  }
}

}  // namespace

void run_grid(Entry entry, void* const* pointers, const std::array<int64_t, 3>& grid, int block, unsigned seed) {
  const std::scoped_lock lock(mutex);
  while (started < block) start_next_fiber();
  const auto dim = [](int64_t x, int64_t y, int64_t z) {
    return Machine::Dim{static_cast<unsigned>(x), static_cast<unsigned>(y), static_cast<unsigned>(z)};
  };
  machine = {{}, {}, dim(block, 1, 1), dim(grid[0], grid[1], grid[2]), barrier, shuffle_xor};
  kernel = entry;
  arguments = pointers;
  const int64_t blocks = grid[0] * grid[1] * grid[2];
  for (int64_t turn = 0; turn < blocks; ++turn) {
    const int64_t index = in_turn(turn, blocks, seed % 2 == 1);
    machine.block = dim(index % grid[0], index / grid[0] % grid[1], index / grid[0] / grid[1]);
    run_block(block, (seed + index) % 2 == 1);
  }
}

}  // namespace gradloom::test
