// Registers and actors: how tasks that run at the same time hand data to each other.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

#include "base/dtype.h"

namespace gradloom {

// A ring of slots from one actor to another. It only counts: the slots' memory is the actors' own, and their firing n
// uses slot n % depth. The depth is how far the writer may run ahead.
class Register {
 public:
  explicit Register(int64_t depth) : depth_(depth) {}

  int64_t depth() const { return depth_; }
  int64_t slot(int64_t firing) const { return firing % depth_; }

  // Each waits, and gives false if the register is closed.
  bool wait_until_free();
  bool wait_until_ready();
  void publish();
  void release();
  void close();

 private:
  template <class Change>
  void update(const Change& change);

  int64_t depth_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t filled_ = 0;
  bool is_closed_ = false;
};

// Fires whenever each of its inputs has a slot ready and each of its outputs has one free.
struct Actor {
  std::vector<Register*> inputs;
  std::vector<Register*> outputs;
  int64_t firings = 0;
  std::function<void(int64_t firing)> fire;
};

// Runs the last actor on this thread, and each other on its own, until all are done. A failure closes every register,
// and the first one is thrown from here.
void run_actors(const std::vector<Actor>& actors);

}  // namespace gradloom
