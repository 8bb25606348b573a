#include "backends/cpu/kernels/parallel.h"

#include <hwy/cache_control.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <thread>

#include "base/os/system.h"

namespace gradloom::cpu {
namespace {

using Work = void (*)(const void* context, int thread, int threads);

#ifdef __EMSCRIPTEN__
constexpr bool kHasThreads = false;  // so the caller does every share
#else
constexpr bool kHasThreads = true;
#endif
#ifdef _WIN32
// A thread's variables end under the loader's lock, which another thread needs in order to end.
constexpr bool kCanJoinAtThreadExit = false;
#else
constexpr bool kCanJoinAtThreadExit = true;
#endif

// Each share of a job is offered to its own thread, so that a thread meets the same data from kernel to kernel. One
// that has not been taken by the time the caller is free, the caller does itself. So a thread that is asleep, or has
// lost its core to another program, holds nobody up.
class Pool {
 public:
  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    for (const auto& seat : seats_) seat->set(kDismissed);
    for (std::thread& thread : threads_) kCanJoinAtThreadExit ? thread.join() : thread.detach();
  }

  int size() const { return size_; }
  std::span<detail::Queue> queues() { return queues_; }

  void resize(int threads) {
    while (std::ssize(seats_) + 1 < threads) {
      seats_.push_back(std::make_shared<Seat>());
      if (kHasThreads)
        threads_.emplace_back(
            [this, seat = seats_.back(), share = static_cast<int>(seats_.size())] { serve(*seat, share); });
    }
    if (std::ssize(queues_) < threads) queues_ = std::vector<detail::Queue>(threads);
    size_ = threads;
  }

  void run(int shares, Work work, const void* context) {
    job_ = {work, context, shares = std::min(shares, size_)};
    for (int share = 1; share < shares; ++share) seats_[share - 1]->set(kOffered);
    work(context, 0, shares);
    for (int share = 1; share < shares; ++share) {
      if (seats_[share - 1]->take(kIdle)) work(context, share, shares);
    }
    for (int share = 1; share < shares; ++share) seats_[share - 1]->wait_while(kTaken);
  }

 private:
  enum State : int { kIdle, kOffered, kTaken, kDismissed };  // an int, which the kernel can sleep on directly

  struct alignas(128) Seat {
    std::atomic<int> state = kIdle;

    void set(State next) {
      state = next;
      state.notify_all();
    }

    bool take(State next) {
      int offered = kOffered;
      return state.compare_exchange_strong(offered, next);
    }

    // The next kernel is usually microseconds away, and waking from sleep takes longer than that.
    void wait_while(State current) const {
      using namespace std::chrono_literals;
      const auto deadline = std::chrono::steady_clock::now() + 2ms;
      for (int spins = 1; state == current; ++spins) {
        hwy::Pause();
        if (spins % 64 == 0) {
          std::chrono::steady_clock::now() < deadline ? std::this_thread::yield() : state.wait(current);
        }
      }
    }
  };

  void serve(Seat& seat, int share) const {
    for (; seat.state != kDismissed; seat.wait_while(kIdle)) {
      if (!seat.take(kTaken)) continue;
      job_.work(job_.context, share, job_.shares);
      seat.set(kIdle);
    }
  }

  struct {
    Work work;
    const void* context;
    int shares;
  } job_ = {};
  int size_ = 1;
  std::vector<detail::Queue> queues_ = std::vector<detail::Queue>(1);
  std::vector<std::shared_ptr<Seat>> seats_;
  std::vector<std::thread> threads_;
};

// One for each calling thread, so that independent runs in one process do not meet.
thread_local Pool pool;

}  // namespace

int thread_count() { return pool.size(); }
void set_thread_count(int threads) { pool.resize(threads); }

std::span<detail::Queue> detail::queues() { return pool.queues(); }

void detail::fork(int threads, Work work, const void* context) { pool.run(threads, work, context); }

}  // namespace gradloom::cpu
