// The one thread pool.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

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

namespace detail {
void fork(int threads, void (*work)(const void* context, int thread, int threads), const void* context);
// The jobs that one thread has yet to start.
struct alignas(128) Queue {
  std::atomic<int64_t> next;
  int64_t end;
};
// One for each thread, of the calling thread's pool.
std::span<Queue> queues();
}  // namespace detail

// Calls `work(thread, threads)` once for each of at most `threads` threads. The calls may run one after another, so
// they must not wait for each other. `work` must not throw, and may call this again only in a ThreadScope of 1.
template <class Work>
void parallel(int threads, const Work& work) {
  if (threads <= 1) return work(0, 1);
  detail::fork(
      threads, [](const void* context, int thread, int count) { (*static_cast<const Work*>(context))(thread, count); },
      &work);
}

// Calls `work(job, previous, thread)` for each job in [0, jobs), where `previous` is that thread's job before, or -1.
// Each thread starts on an even share, and then helps the others, so one that runs slowly holds nobody up. No result
// may depend on which thread does a job.
template <class Work>
void parallel_jobs(int threads, int64_t jobs, const Work& work) {
  threads = std::min(threads, thread_count());
  if (threads <= 1) {
    for (int64_t job = 0; job < jobs; ++job) work(job, job - 1, 0);
    return;
  }
  const std::span<detail::Queue> queues = detail::queues().first(threads);
  const int64_t count = std::ssize(queues);
  for (int64_t i = 0; i < count; ++i) {
    queues[i].next = jobs * i / count;
    queues[i].end = jobs * (i + 1) / count;
  }
  parallel(static_cast<int>(count), [&](int thread, int /*threads*/) {
    int64_t previous = -1;
    for (int64_t turn = 0; turn < count; ++turn) {
      detail::Queue& queue = queues[(thread + turn) % count];
      for (int64_t job = queue.next++; job < queue.end; job = queue.next++)
        work(job, std::exchange(previous, job), thread);
    }
  });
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
