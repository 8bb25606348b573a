// Registers and actors: how tasks that run at the same time hand data to each other.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "base/dtype.h"

namespace gradloom {

// A ring of slots from one actor to another. It only counts: the slots' memory is the actors' own, and their firing n
// uses slot n % depth. The depth is how far the writer may run ahead.
class Register {
 public:
  // The slots that one firing of the writer fills and one of the reader empties, and those that start filled.
  struct Rates {
    int64_t written;
    int64_t read;
    int64_t filled;
  };

  explicit Register(int64_t depth, Rates rates = {1, 1, 0}) : depth_(depth), rates_(rates), filled_(rates.filled) {}

  int64_t depth() const { return depth_; }
  int64_t slot(int64_t firing) const { return firing % depth_; }

  // These two are for when no other thread uses it.
  bool is_free() const { return filled_ + rates_.written <= depth_; }
  bool is_ready() const { return filled_ >= rates_.read; }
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
  Rates rates_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t filled_;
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
// The same, but the actors that `order` lists share this thread, and fire in that order. On a failure, `interrupt` must
// end whatever else an actor may be waiting for.
void run_actors(const std::vector<Actor>& actors, std::span<const int> order, const std::function<void()>& interrupt);

// For a simulation: actors on one lane take turns, the first in the list going first.
struct Timing {
  int lane;
  double time;  // of one firing
};

struct Firing {
  int actor;
  int64_t number;
  double start;
  double end;
};

// Follows the firing rule without firing, and gives the firings in order of their start. Whatever the real times are,
// actors that keep to that order cannot deadlock. Fails if they would here.
std::vector<Firing> simulate(const std::vector<Actor>& actors, const std::vector<Timing>& timings);

}  // namespace gradloom
