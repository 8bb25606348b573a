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
  DeviceCommunicator(std::unique_ptr<Communicator> group, std::shared_ptr<Lanes> lanes,
                     const cuda::Driver::Connection& connection)
      : group_(std::move(group)), lanes_(std::move(lanes)), connection_(connection) {}
  DeviceCommunicator(const DeviceCommunicator&) = delete;
  DeviceCommunicator& operator=(const DeviceCommunicator&) = delete;
  ~DeviceCommunicator() override { lanes_->drain(); }

  int member() const override { return group_->member(); }
  int members() const override { return group_->members(); }
  void all_reduce(std::span<const Segmented> arrays) override { queue(&Communicator::all_reduce, arrays); }
  void reduce_scatter(std::span<const Segmented> arrays) override { queue(&Communicator::reduce_scatter, arrays); }
  void all_gather(std::span<const Segmented> arrays) override { queue(&Communicator::all_gather, arrays); }
  void broadcast(int root, void* data, int64_t bytes) override {
    lanes_->add(connection_.lane, [=, this, found = reached(data, bytes)] { group_->broadcast(root, found, bytes); });
  }
  std::unique_ptr<Communicator> split(int color) override {
    return std::make_unique<DeviceCommunicator>(group_->split(color), lanes_, connection_);
  }
  void send(int to, const void* data, int64_t bytes) override { messages().send(to, reached(data, bytes), bytes); }
  void receive(int from, void* data, int64_t bytes) override { messages().receive(from, reached(data, bytes), bytes); }
  void abandon() override { group_->abandon(); }

 private:
  void queue(void (Communicator::*collective)(std::span<const Segmented>), std::span<const Segmented> arrays) {
    lanes_->add(connection_.lane, [=, this, found = reached(arrays)] { (*group_.*collective)(found); });
  }

  Communicator& messages() {
    check(connection_.has_messages, "this connection has no channels for messages");
    return *group_;
  }

  std::unique_ptr<Communicator> group_;
  std::shared_ptr<Lanes> lanes_;
  cuda::Driver::Connection connection_;
};

}  // namespace

// A group of its own, so that its calls do not meet those of the hosts.
std::unique_ptr<Communicator> reach_through(Communicator& hosts, std::shared_ptr<Lanes> lanes,
                                            const cuda::Driver::Connection& connection) {
  return std::make_unique<DeviceCommunicator>(hosts.split(0), std::move(lanes), connection);
}

}  // namespace gradloom::test
