#include <cstring>

#include "runtime/device.h"

namespace gradloom {
namespace {

// The host's work is done when it is queued, so every point in it has passed.
class PassedEvent final : public Device::Event {
 public:
  void record(Device::Lane /*lane*/) override {}
  void hold(Device::Lane /*lane*/) override {}
  void wait() override {}
};

class HostDevice final : public Device {
 public:
  std::shared_ptr<void> allocate(int64_t bytes, Memory /*memory*/) override { return gradloom::allocate(bytes); }
  void copy(Lane /*lane*/, void* destination, const void* source, int64_t bytes) override {
    std::memcpy(destination, source, bytes);
  }
  std::unique_ptr<Event> make_event() override { return std::make_unique<PassedEvent>(); }
  void finish(Lane /*lane*/) override {}
  std::function<void()> capture(const std::function<void()>& work) override { return work; }
};

}  // namespace

Device& host_device() {
  static HostDevice host;
  return host;
}

}  // namespace gradloom
