#include "cuda/host/host_driver.h"

#include <algorithm>
#include <cstring>

#include "cuda/host/address_space.h"
#include "cuda/host/communicator.h"
#include "cuda/host/compiler.h"
#include "cuda/host/libraries.h"
#include "cuda/host/queue.h"

namespace gradloom::test {
namespace {

using cuda::Call;
using cuda::LibraryCall;
using Lane = Device::Lane;

// Events and memory may outlive the driver, so they share these.
struct Queues {
  explicit Queues(unsigned seed) : compute(2 * seed), input(2 * seed + 1) {}
  Queue& of(Lane lane) { return lane == Lane::kCompute ? compute : input; }
  void drain() {
    compute.wait_for(compute.given());
    input.wait_for(input.given());
  }
  // One may be waiting for the other.
  ~Queues() { drain(); }

  Queue compute, input;
};

class HostEvent final : public Device::Event {
 public:
  explicit HostEvent(std::shared_ptr<Queues> queues) : queues_(std::move(queues)) {}

  void record(Lane lane) override {
    const std::scoped_lock lock(mutex_);
    point_ = {&live(lane), live(lane).given()};
  }
  void hold(Lane lane) override { live(lane).add(waiter()); }
  void wait() override { waiter()(); }

 private:
  Queue& live(Lane lane) {
    check(!queues_->of(lane).is_recording(), "an event was used on a lane that is being captured");
    return queues_->of(lane);
  }
  Queue::Work waiter() {
    const std::scoped_lock lock(mutex_);
    return [point = point_] { point.first->wait_for(point.second); };
  }

  std::shared_ptr<Queues> queues_;
  std::mutex mutex_;
  std::pair<Queue*, int64_t> point_ = {&queues_->compute, 0};
};

class HostDriver final : public cuda::Driver {
 public:
  explicit HostDriver(const HostOptions& options)
      : options_(options), queues_(std::make_shared<Queues>(options.seed)) {}

  std::string name() const override { return "the host, as a test device"; }

  // As on a GPU, freeing waits for the work that is queued.
  std::shared_ptr<void> allocate(int64_t bytes, Memory memory) override {
    return {map_memory(bytes, memory), [queues = queues_](void* address) {
              queues->drain();
              unmap_memory(address);
            }};
  }

  void copy(Lane lane, void* destination, const void* source, int64_t bytes) override {
    if (bytes == 0) return;
    Queue& queue = queues_->of(lane);
    void* to = reach(destination, bytes);
    const void* from = reach(source, bytes);
    check(!queue.is_recording() || (to != nullptr && from != nullptr), "ordinary memory was copied during a capture");
    std::shared_ptr<void> staged;
    if (from == nullptr) from = std::memcpy((staged = gradloom::allocate(bytes)).get(), source, bytes);
    queue.add([staged, from, bytes, to = to != nullptr ? to : destination] { std::memmove(to, from, bytes); });
    if (to == nullptr) finish(lane);
  }

  std::unique_ptr<Event> make_event() override { return std::make_unique<HostEvent>(queues_); }

  void finish(Lane lane) override {
    Queue& queue = queues_->of(lane);
    check(!queue.is_recording(), "a lane was waited for during its capture");
    queue.wait_for(queue.given());
  }

  std::function<void()> capture(const std::function<void()>& work) override {
    return [queues = queues_, recorded = queues_->compute.record(work)] {
      for (const Queue::Work& step : recorded) queues->compute.add(step);
    };
  }

  Call compile(const cuda::Source& source) override {
    const auto [x, y, z] = source.grid;
    check(std::min({x, y, z}) > 0 && x <= INT32_MAX && std::max(y, z) <= UINT16_MAX && source.block > 0 &&
              source.block <= kMaxBlock,
          "no GPU can launch [{}] blocks of {} threads", join(source.grid), source.block);
    return [queues = queues_, kernel = HostKernel(source.text), grid = source.grid, block = source.block,
            seed = options_.seed](std::span<void* const> pointers) {
      check(pointers.size() == kernel.parameters(), "a kernel with {} parameters was given {}", kernel.parameters(),
            pointers.size());
      queues->compute.add([=, entry = kernel.entry(), reached = reach_all(pointers)] {
        run_grid(entry, reached.data(), grid, block, seed);
      });
    };
  }

  std::optional<LibraryCall> prepare(const cuda::Product& product) override { return offer(product); }
  std::optional<LibraryCall> prepare(const cuda::Convolution& convolution) override { return offer(convolution); }
  std::optional<LibraryCall> prepare(const cuda::Attention& attention) override {
    return is_half(attention.dtype) ? offer(attention) : std::nullopt;
  }

  std::unique_ptr<Communicator> connect(Communicator& hosts, double /*timeout_seconds*/) override {
    return reach_through(hosts);
  }

 private:
  static std::vector<void*> reach_all(std::span<void* const> pointers) {
    std::vector<void*> reached;
    for (const void* pointer : pointers) {
      reached.push_back(reach(pointer, 0));
      check(reached.back() != nullptr || pointer == nullptr, "a kernel's argument {} is not in the device's reach",
            reached.size() - 1);
    }
    return reached;
  }

  template <class Case>
  std::optional<LibraryCall> offer(const Case& asked) {
    if (!options_.has_libraries) return std::nullopt;
    const LibraryCall library = library_for(asked);
    const Call call = [queues = queues_, now = library.call](std::span<void* const> pointers) {
      queues->compute.add([now, reached = reach_all(pointers)] { now(reached); });
    };
    return LibraryCall{call, library.scratch_bytes};
  }

  HostOptions options_;
  std::shared_ptr<Queues> queues_;
};

}  // namespace

std::shared_ptr<cuda::Driver> open_host_driver(const HostOptions& options) {
  return std::make_shared<HostDriver>(options);
}

}  // namespace gradloom::test
