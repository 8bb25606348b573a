#include "cuda/host/queue.h"

#include "base/random.h"

namespace gradloom::test {
namespace {

constexpr uint64_t kOneDelayIn = 8;
constexpr uint64_t kLongestDelayMicroseconds = 300;

}  // namespace

Queue::Queue(unsigned seed) : thread_(&Queue::serve, this, seed) {}

Queue::~Queue() {
  {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
  }
  has_work_.notify_one();
  thread_.join();
}

void Queue::add(Work work) {
  const std::scoped_lock lock(mutex_);
  waiting_.push_back(std::move(work));
  ++given_;
  has_work_.notify_one();
}

int64_t Queue::given() {
  const std::scoped_lock lock(mutex_);
  return given_;
}

void Queue::wait_for(int64_t count) {
  std::unique_lock lock(mutex_);
  has_progressed_.wait(lock, [&] { return done_ >= count; });
}

void Queue::raise() {
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
}

void Queue::serve(unsigned seed) {
  std::unique_lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [&] { return is_closed_ || !waiting_.empty(); });
    if (waiting_.empty()) return;
    const Work work = std::move(waiting_.front());
    waiting_.pop_front();
    const uint64_t draw = random_bits(seed, done_);
    lock.unlock();
    if (draw % kOneDelayIn == 0) {
      std::this_thread::sleep_for(std::chrono::microseconds(draw / kOneDelayIn % kLongestDelayMicroseconds));
    }
    std::exception_ptr failure;
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    if (!failure_) failure_ = failure;
    ++done_;
    has_progressed_.notify_all();
  }
}

}  // namespace gradloom::test
