// The one thread pool.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/shape.h"

namespace gradloom::cpu {

// The threads that kernels prepared or run on the calling thread use. Scratch sizes depend on it, so it must not
// change between preparing a kernel and running it.
int thread_count();
void set_thread_count(int threads);

class ThreadScope {
 public:
  explicit ThreadScope(int threads) : outer_(thread_count()) { set_thread_count(threads); }
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope() { set_thread_count(outer_); }

 private:
  int outer_;
};

// The cores that the process may use.
int available_cores();

namespace detail {
void fork(int threads, void (*work)(const void* context, int thread, int threads), const void* context);
}  // namespace detail

// Calls `work(thread, threads)` once for each of at most `threads` threads. The calls may run one after another, so
// they must not wait for each other. `work` must not throw, or call this again.
template <class Work>
void parallel(int threads, const Work& work) {
  if (threads <= 1) return work(0, 1);
  detail::fork(
      threads, [](const void* context, int thread, int count) { (*static_cast<const Work*>(context))(thread, count); },
      &work);
}

// Waking a thread costs about as much as this many simple operations on floats.
constexpr int64_t kWorkPerThread = 65536;

// Cuts [0, count) into one even range for each thread that is worth waking, and calls `work(begin, end, thread)`.
// `cost` is roughly the elements that one item touches.
template <class Work>
void parallel_for(int64_t count, int64_t cost, const Work& work) {
  const int64_t worthwhile = std::min(count, count * cost / kWorkPerThread);
  parallel(static_cast<int>(std::min<int64_t>(thread_count(), worthwhile)),
           [&](int thread, int threads) { work(count * thread / threads, count * (thread + 1) / threads, thread); });
}

}  // namespace gradloom::cpu
