// Waiting for MPI's requests, but never for ever.
#pragma once

#include <mpi.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <span>

#include "base/shape.h"

namespace gradloom::mpi {

// Fails with MPI's message unless the call succeeded.
void check_call(int code);

// A rank that has waited too long calls the roll. Each rank that is waiting hears that, and answers. Those that do not
// have died or stalled.
class Watch {
 public:
  // A thread that waits for another rank to come leaves its core to those that compute. One that moves data must poll.
  enum class Pace : std::uint8_t { kPatient, kEager };

  // The communicator is for the roll alone.
  Watch(MPI_Comm roll, double timeout_seconds);

  void wait(std::span<MPI_Request> requests, Pace pace);
  // Every wait fails from now on.
  void abandon() { is_abandoned_ = true; }

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  void attend_roll(bool is_overdue);

  MPI_Comm roll_;
  Seconds timeout_;
  std::atomic<bool> is_abandoned_ = false;
  std::mutex mutex_;
  Ints absent_;
  std::optional<Clock::time_point> answered_;
};

}  // namespace gradloom::mpi
