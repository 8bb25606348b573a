#include "cuda/host/communicator.h"

#include "cuda/host/address_space.h"

namespace gradloom::test {
namespace {

void* reached(const void* data, int64_t bytes) {
  void* storage = reach(data, bytes);
  check(storage != nullptr || bytes == 0, "the device's communicator was given ordinary memory");
  return storage;
}

std::vector<Segmented> reached(std::span<const Segmented> arrays) {
  std::vector<Segmented> found(arrays.begin(), arrays.end());
  for (Segmented& array : found) array.data = reached(array.data, array.units * array.unit_bytes());
  return found;
}

class DeviceCommunicator final : public Communicator {
 public:
  explicit DeviceCommunicator(std::unique_ptr<Communicator> group) : group_(std::move(group)) {}

  int member() const override { return group_->member(); }
  int members() const override { return group_->members(); }
  void all_reduce(std::span<const Segmented> arrays) override { group_->all_reduce(reached(arrays)); }
  void reduce_scatter(std::span<const Segmented> arrays) override { group_->reduce_scatter(reached(arrays)); }
  void all_gather(std::span<const Segmented> arrays) override { group_->all_gather(reached(arrays)); }
  void broadcast(int root, void* data, int64_t bytes) override { group_->broadcast(root, reached(data, bytes), bytes); }
  std::unique_ptr<Communicator> split(int color) override {
    return std::make_unique<DeviceCommunicator>(group_->split(color));
  }
  void send(int to, const void* data, int64_t bytes) override { group_->send(to, reached(data, bytes), bytes); }
  void receive(int from, void* data, int64_t bytes) override { group_->receive(from, reached(data, bytes), bytes); }
  void abandon() override { group_->abandon(); }

 private:
  std::unique_ptr<Communicator> group_;
};

}  // namespace

// A group of its own, so that its calls do not meet those of the hosts.
std::unique_ptr<Communicator> reach_through(Communicator& hosts) {
  return std::make_unique<DeviceCommunicator>(hosts.split(0));
}

}  // namespace gradloom::test
