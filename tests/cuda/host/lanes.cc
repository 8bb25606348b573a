#include "cuda/host/lanes.h"

#include <utility>

namespace gradloom::test {

class Lanes::Event final : public Device::Event {
 public:
  explicit Event(std::shared_ptr<Lanes> lanes) : lanes_(std::move(lanes)) {}

  void record(Lane lane) override {
    const std::scoped_lock lock(lanes_->mutex_);
    lane_ = lane;
    capture_ = lanes_->is_captured(lane) ? lanes_->capture_ : nullptr;
    if (capture_) captured_work_ = capture_->branches[lane].first;
    given_ = std::make_shared<int64_t>();
    lanes_->issue(lane, [given = given_, &queue = lanes_->queue(lane)] { *given = queue.given(); });
  }

  void hold(Lane lane) override {
    const std::scoped_lock lock(lanes_->mutex_);
    check(capture_ ? capture_ == lanes_->capture_ : !lanes_->is_captured(lane),
          "a lane was held by an event from the other side of a capture");
    if (capture_) capture_->branches[lane];
    if (capture_ && lane == Lane::kCompute) capture_->branches[lane_].second = captured_work_;
    lanes_->issue(lane, [given = given_, &earlier = lanes_->queue(lane_), &later = lanes_->queue(lane)] {
      later.add([&earlier, count = *given] { earlier.wait_for(count); });
    });
  }

  void wait() override {
    std::unique_lock lock(lanes_->mutex_);
    check(!capture_, "an event of a capture was waited for");
    Queue& queue = lanes_->queue(lane_);
    const int64_t count = *given_;
    lock.unlock();
    queue.wait_for(count);
    queue.raise();
  }

 private:
  std::shared_ptr<Lanes> lanes_;
  Lane lane_ = Lane::kCompute;
  std::shared_ptr<int64_t> given_ = std::make_shared<int64_t>();  // to the lane, when it was recorded
  std::shared_ptr<Capture> capture_;
  int captured_work_ = 0;
};

Lanes::Lanes(unsigned seed) {
  for (unsigned lane = 0; lane < unsigned{Device::kLanes}; ++lane) queues_.emplace_back(Device::kLanes * seed + lane);
}

void Lanes::issue(Lane lane, std::function<void()> call) {
  is_captured(lane) ? capture_->calls.push_back(std::move(call)) : call();
}

void Lanes::add(Lane lane, Queue::Work work) {
  const std::scoped_lock lock(mutex_);
  if (is_captured(lane)) ++capture_->branches[lane].first;
  issue(lane, [&queue = queue(lane), work = std::move(work)] { queue.add(work); });
}

bool Lanes::is_captured(Lane lane) {
  const std::scoped_lock lock(mutex_);
  return capture_ && capture_->branches.contains(lane);
}

void Lanes::drain() {
  for (Queue& queue : queues_) queue.wait_for(queue.given());
}

void Lanes::finish(Lane lane) {
  check(!is_captured(lane), "a lane was waited for during its capture");
  queue(lane).wait_for(queue(lane).given());
  queue(lane).raise();
}

std::unique_ptr<Device::Event> Lanes::make_event() { return std::make_unique<Event>(shared_from_this()); }

std::function<void()> Lanes::capture(const std::function<void()>& work) {
  const auto exchange = [&](std::shared_ptr<Capture> next) {
    const std::scoped_lock lock(mutex_);
    return std::exchange(capture_, std::move(next));
  };
  check(!is_captured(Lane::kCompute), "a capture was started inside another");
  exchange(std::make_shared<Capture>());
  try {
    work();
  } catch (...) {
    exchange(nullptr);
    throw;
  }
  const std::shared_ptr<Capture> captured = exchange(nullptr);
  for (const auto& [lane, counts] : captured->branches) {
    check(lane == Lane::kCompute || counts.first == counts.second, "a lane's work was left unjoined by a capture");
  }
  return [lanes = shared_from_this(), calls = std::move(captured->calls)] {
    for (const auto& call : calls) call();
  };
}

}  // namespace gradloom::test
