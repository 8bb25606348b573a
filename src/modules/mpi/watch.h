// Waiting for MPI's requests, but never for ever.
#pragma once

#include <mpi.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <span>
#include <thread>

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

  void wait(std::span<MPI_Request> requests, Pace pace) { wait(requests, pace, false); }
  // This does not answer the roll while another thread is computing.
  void wait_for_message(MPI_Request& request, Pace pace) { wait({&request, 1}, pace, true); }
  void set_computing(std::thread::id thread) { computing_ = thread; }
  // Every wait fails from now on.
  void abandon() { is_abandoned_ = true; }

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  void wait(std::span<MPI_Request> requests, Pace pace, bool is_message);
  void attend_roll(bool is_overdue);

  MPI_Comm roll_;
  Seconds timeout_;
  std::atomic<bool> is_abandoned_ = false;
  std::atomic<std::thread::id> computing_;
  std::mutex mutex_;
  Ints absent_;
  std::optional<Clock::time_point> answered_;
};

}  // namespace gradloom::mpi
