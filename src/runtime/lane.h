#pragma once

#include <thread>

#include "runtime/actor.h"

namespace gradloom {

// A thread that does one job at a time for its owner, who goes on meanwhile.
class Lane {
 public:
  Lane();
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  ~Lane() { jobs_.close(); }

  // The job must outlive its run, and the one before must be finished. Allocates nothing.
  void start(const std::function<void()>& job);
  // Waits for the job, if there is one, and throws what that threw.
  void finish();
  // Only waits. Any thread may.
  void wait() { jobs_.wait_until_free(); }

 private:
  Register jobs_{1};
  const std::function<void()>* job_ = nullptr;
  std::exception_ptr failure_;
  std::jthread thread_;
};

}  // namespace gradloom
