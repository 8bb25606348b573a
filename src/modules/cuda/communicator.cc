#include "communicator.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "nccl_channel.h"

namespace gradloom::cuda {
namespace {

// A channel serves one thread, so each direction between two members has its own, with a stream of its own. Making a
// channel, or its first call, waits for the whole GPU. That would deadlock beside a kernel that waits for another rank,
// so all of it is done here, in one order on all the members.
class GpuCommunicator final : public Communicator {
 public:
  GpuCommunicator(std::shared_ptr<const Gpu> gpu, std::unique_ptr<Communicator> hosts,
                  const Driver::Connection& connection)
      : gpu_(std::move(gpu)), hosts_(std::move(hosts)), connection_(connection) {
    everyone_ = std::make_unique<NcclChannel>(*gpu_, gpu_->stream(connection.lane), id_from(0), member(), members(),
                                              connection.timeout_seconds);
    for (int from = 0; connection.has_messages && from < members(); ++from) {
      for (int to = 0; to < members(); ++to) {
        if (from != to) add_link(from, to);
      }
    }
    warm_up();
  }

  int member() const override { return hosts_->member(); }
  int members() const override { return hosts_->members(); }

  void all_reduce(std::span<const Segmented> arrays) override {
    together(arrays, [&](const Segmented& a) { everyone_->sum_for_all(a.data, a.units * a.unit_size, a.dtype); });
  }

  void reduce_scatter(std::span<const Segmented> arrays) override {
    together(arrays, [&](const Segmented& a) {
      if (a.units % members() == 0) return everyone_->sum_for_each(a.data, a.units / members() * a.unit_size, a.dtype);
      for_each_segment(a, [&](int owner, Interval units) {
        everyone_->sum_for(owner, a.at(units.begin), units.size() * a.unit_size, a.dtype);
      });
    });
  }

  void all_gather(std::span<const Segmented> arrays) override {
    together(arrays, [&](const Segmented& a) {
      if (a.units % members() == 0) return everyone_->copy_from_each(a.data, a.units / members() * a.unit_bytes());
      for_each_segment(a, [&](int owner, Interval units) {
        everyone_->copy_from(owner, a.at(units.begin), units.size() * a.unit_bytes());
      });
    });
  }

  void broadcast(int root, void* data, int64_t bytes) override {
    const Segmented array = {data, DType::kU8, bytes};
    together({&array, 1}, [&](const Segmented&) { everyone_->copy_from(root, data, bytes); });
  }

  std::unique_ptr<Communicator> split(int color) override {
    return std::make_unique<GpuCommunicator>(gpu_, hosts_->split(color), connection_);
  }

  // The hosts meet first, and name a rank that stays away.
  void send(int to, const void* data, int64_t bytes) override {
    hosts_->send(to, &bytes, sizeof(bytes));
    if (bytes > 0) transfer({member(), to}, [&](NcclChannel& channel) { channel.send(kReceiver, data, bytes); });
  }

  void receive(int from, void* data, int64_t bytes) override {
    int64_t sent = 0;
    hosts_->receive(from, &sent, sizeof(sent));
    check(sent == bytes, "member {} sent {} bytes, expected {}", from, sent, bytes);
    if (bytes > 0) transfer({from, member()}, [&](NcclChannel& channel) { channel.receive(kSender, data, bytes); });
  }

  void abandon() override {
    hosts_->abandon();
    everyone_->close();
    for (auto& [ends, link] : links_) link.channel->close();
  }

 private:
  static constexpr int kSender = 0;
  static constexpr int kReceiver = 1;

  struct Link {
    Stream stream;
    std::unique_ptr<NcclChannel> channel;
  };

  ncclUniqueId id_from(int maker) {
    ncclUniqueId id = member() == maker ? make_nccl_id() : ncclUniqueId();
    hosts_->broadcast(maker, &id, sizeof(id));
    return id;
  }

  void add_link(int from, int to) {
    const ncclUniqueId id = id_from(from);
    if (member() != from && member() != to) return;
    Link& link = links_[{from, to}];
    link.stream = gpu_->make_stream();
    link.channel = std::make_unique<NcclChannel>(*gpu_, link.stream.get(), id, member() == from ? kSender : kReceiver,
                                                 2, connection_.timeout_seconds);
  }

  // NCCL connects the ranks for each kind of call when it first meets one.
  void warm_up() {
    const std::shared_ptr<void> memory = gpu_->allocate(members() * size_of(DType::kF32), Device::Memory::kPrivate);
    const std::array arrays = {Segmented{memory.get(), DType::kF32, members()}};
    all_reduce(arrays);
    reduce_scatter(arrays);
    all_gather(arrays);
    gpu_->finish(connection_.lane);
    for (const auto& [ends, link] : links_)
      ends.first == member() ? send(ends.second, memory.get(), 1) : receive(ends.first, memory.get(), 1);
  }

  void transfer(std::pair<int, int> ends, const std::function<void(NcclChannel&)>& call) {
    const Link& link = links_.at(ends);
    link.channel->queue([&] { call(*link.channel); });
    gpu_->wait(link.stream.get());
  }

  void together(std::span<const Segmented> arrays, const std::function<void(const Segmented&)>& call) {
    everyone_->queue([&] {
      for (const Segmented& array : arrays) {
        if (array.units * array.unit_size > 0) call(array);
      }
    });
  }

  // Those that are not empty.
  void for_each_segment(const Segmented& array, const std::function<void(int owner, Interval units)>& visit) const {
    for (int owner = 0; owner < members(); ++owner) {
      if (const Interval units = Interval::share(array.units, owner, members()); !units.empty()) visit(owner, units);
    }
  }

  std::shared_ptr<const Gpu> gpu_;
  std::unique_ptr<Communicator> hosts_;
  Driver::Connection connection_;
  std::unique_ptr<NcclChannel> everyone_;
  std::map<std::pair<int, int>, Link> links_;  // by the sender and the receiver
};

// NCCL may hang on those.
void refuse_shared_gpu(const Gpu& gpu, Communicator& hosts) {
  std::vector<cudaUUID_t> all(hosts.members(), gpu.uuid());
  hosts.all_gather(std::array{Segmented{all.data(), DType::kU8, hosts.members(), sizeof(cudaUUID_t)}});
  const auto is_own = [&](const cudaUUID_t& other) { return std::memcmp(&other, &gpu.uuid(), sizeof other) == 0; };
  const int64_t ranks = std::ranges::count_if(all, is_own);
  check(ranks == 1, "{} ranks would share one {}; each needs a GPU of its own, so give --device cuda and fewer ranks",
        ranks, gpu.name());
}

}  // namespace

std::unique_ptr<Communicator> connect_gpus(std::shared_ptr<const Gpu> gpu, Communicator& hosts,
                                           const Driver::Connection& connection) {
  refuse_shared_gpu(*gpu, hosts);
  load_nccl();
  return std::make_unique<GpuCommunicator>(std::move(gpu), hosts.split(0), connection);
}

}  // namespace gradloom::cuda
