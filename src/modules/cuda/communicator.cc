#include "communicator.h"

#include <algorithm>
#include <cstring>

#include "nccl_channel.h"

namespace gradloom::cuda {
namespace {

// The hosts meet before each transfer. It is they that name a rank that stays away, and no kernel is left spinning on
// the GPU for one, where it would hold up any thread that frees memory or starts another channel.
//
// A channel serves one thread, so each direction between two members has its own. All are made when first used.
class GpuCommunicator final : public Communicator {
 public:
  GpuCommunicator(std::shared_ptr<const Gpu> gpu, std::unique_ptr<Communicator> hosts, double timeout_seconds)
      : gpu_(std::move(gpu)),
        hosts_(std::move(hosts)),
        replies_(hosts_->split(0)),
        timeout_seconds_(timeout_seconds),
        outgoing_(hosts_->members()),
        incoming_(hosts_->members()) {}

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
    return std::make_unique<GpuCommunicator>(gpu_, hosts_->split(color), timeout_seconds_);
  }

  void send(int to, const void* data, int64_t bytes) override {
    ncclUniqueId id = {};
    hosts_->send(to, &bytes, sizeof(bytes));
    replies_->receive(to, &id, sizeof(id));
    std::optional<NcclChannel>& channel = outgoing_[to];
    if (!channel) channel.emplace(*gpu_, id, kSender, 2, timeout_seconds_);
    if (bytes > 0) channel->run([&] { channel->send(kReceiver, data, bytes); });
  }

  void receive(int from, void* data, int64_t bytes) override {
    int64_t sent = 0;
    hosts_->receive(from, &sent, sizeof(sent));
    check(sent == bytes, "member {} sent {} bytes, expected {}", from, sent, bytes);
    std::optional<NcclChannel>& channel = incoming_[from];
    const ncclUniqueId id = channel ? ncclUniqueId() : make_nccl_id();
    replies_->send(from, &id, sizeof(id));
    if (!channel) channel.emplace(*gpu_, id, kReceiver, 2, timeout_seconds_);
    if (bytes > 0) channel->run([&] { channel->receive(kSender, data, bytes); });
  }

  void abandon() override { hosts_->abandon(); }

 private:
  static constexpr int kSender = 0;
  static constexpr int kReceiver = 1;

  void together(std::span<const Segmented> arrays, const std::function<void(const Segmented&)>& queue) {
    std::int32_t present = 1;
    hosts_->all_reduce(std::array{Segmented{&present, DType::kI32, 1}});
    if (!everyone_) {
      ncclUniqueId id = member() == 0 ? make_nccl_id() : ncclUniqueId();
      hosts_->broadcast(0, &id, sizeof(id));
      everyone_.emplace(*gpu_, id, member(), members(), timeout_seconds_);
    }
    everyone_->run([&] {
      for (const Segmented& array : arrays) {
        if (array.units * array.unit_size > 0) queue(array);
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
  std::unique_ptr<Communicator> replies_;  // apart, so as not to meet a message that goes the same way
  double timeout_seconds_;
  std::optional<NcclChannel> everyone_;
  std::vector<std::optional<NcclChannel>> outgoing_, incoming_;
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
                                           double timeout_seconds) {
  refuse_shared_gpu(*gpu, hosts);
  load_nccl();
  return std::make_unique<GpuCommunicator>(std::move(gpu), hosts.split(0), timeout_seconds);
}

}  // namespace gradloom::cuda
