// Where kernels run. An accelerator has memory of its own, and lanes on which queued work runs in order while the host
// goes on. The host is a device too.
#pragma once

#include <functional>
#include <memory>

#include "base/tensor.h"

namespace gradloom {

// Any thread may use one, but each lane is used by one thread at a time.
class Device {
 public:
  enum class Memory : std::uint8_t {
    kPrivate,  // on the device, where the host cannot touch it
    kPinned,   // on the host, where queued work can reach it too
  };
  // Kernels run on the first. Meanwhile the second brings the next batch, and the third sums gradients over the ranks.
  enum class Lane : std::uint8_t { kCompute, kInput, kExchange };
  static constexpr int kLanes = 3;

  // A point in a lane's work. One that was never recorded has passed.
  class Event {
   public:
    virtual ~Event() = default;
    // Moves it to the end of what the lane has been given so far.
    virtual void record(Lane lane) = 0;
    // What the lane is given from now on waits until the point last recorded has passed.
    virtual void hold(Lane lane) = 0;
    // The calling thread waits for that.
    virtual void wait() = 0;
  };

  virtual ~Device() = default;

  // Uninitialised, and on an accelerator aligned to 256 bytes. It may outlive the device. Fails with an Error when
  // there is none.
  virtual std::shared_ptr<void> allocate(int64_t bytes, Memory memory) = 0;
  // Queues a copy. Where either side is ordinary host memory, that side is done with when this returns.
  virtual void copy(Lane lane, void* destination, const void* source, int64_t bytes) = 0;
  virtual std::unique_ptr<Event> make_event() = 0;
  // Waits for a lane's work.
  virtual void finish(Lane lane) = 0;
  // Records what `work` queues on the compute lane, and on the exchange lane between events that branch from that and
  // join it again, without running it. The result queues all of that in one call.
  // `work` must not wait for the device, or copy ordinary host memory.
  virtual std::function<void()> capture(const std::function<void()>& work) = 0;
};

// All its memory is ordinary memory, and its work is done as it is queued.
Device& host_device();
inline bool is_host(const Device& device) { return &device == &host_device(); }

}  // namespace gradloom
