#include "runtime/lane.h"

#include <utility>

namespace gradloom {

Lane::Lane()
    : thread_([this] {
        for (; jobs_.wait_until_ready(); jobs_.release()) {
          try {
            (*job_)();
          } catch (...) {
            failure_ = std::current_exception();
          }
        }
      }) {}

void Lane::start(const std::function<void()>& job) {
  job_ = &job;
  jobs_.publish();
}

void Lane::finish() {
  wait();
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace gradloom
