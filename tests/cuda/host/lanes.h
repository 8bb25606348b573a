// The test device's lanes, with their events and captures.
#pragma once

#include <map>

#include "cuda/host/queue.h"
#include "runtime/device.h"

namespace gradloom::test {

class Lanes : public std::enable_shared_from_this<Lanes> {
 public:
  using Lane = Device::Lane;

  explicit Lanes(unsigned seed);
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;
  // One may be waiting for another.
  ~Lanes() { drain(); }

  void add(Lane lane, Queue::Work work);
  bool is_captured(Lane lane);
  void drain();

  // As in device.h.
  void finish(Lane lane);
  std::unique_ptr<Device::Event> make_event();
  std::function<void()> capture(const std::function<void()>& work);

 private:
  class Event;
  struct Capture {
    std::vector<std::function<void()>> calls;
    // For each lane that takes part: the work that it has been given, and how much of that the compute lane waits for.
    std::map<Lane, std::pair<int, int>> branches = {{Lane::kCompute, {}}};
  };

  Queue& queue(Lane lane) { return queues_[static_cast<int>(lane)]; }
  // Now, or at each replay if the lane is being captured.
  void issue(Lane lane, std::function<void()> call);

  std::deque<Queue> queues_;
  std::recursive_mutex mutex_;
  std::shared_ptr<Capture> capture_;
};

}  // namespace gradloom::test
