#include "cuda/host/host_driver.h"

#include <algorithm>
#include <cstring>

#include "cuda/host/address_space.h"
#include "cuda/host/communicator.h"
#include "cuda/host/compiler.h"
#include "cuda/host/lanes.h"
#include "cuda/host/libraries.h"

namespace gradloom::test {
namespace {

using cuda::Call;
using cuda::LibraryCall;

constexpr int kChoices = 3;
constexpr std::chrono::milliseconds kSlowKernel(5);

class HostDriver final : public cuda::Driver {
 public:
  explicit HostDriver(const HostOptions& options) : options_(options), lanes_(std::make_shared<Lanes>(options.seed)) {}

  std::string name() const override { return "the host, as a test device"; }
  int64_t memory_bytes() const override { return int64_t{1} << 30; }

  // As on a GPU, freeing waits for the work that is queued.
  std::shared_ptr<void> allocate(int64_t bytes, Memory memory) override {
    return {map_memory(bytes, memory), [lanes = lanes_](void* address) {
              lanes->drain();
              unmap_memory(address);
            }};
  }

  void copy(Lane lane, void* destination, const void* source, int64_t bytes) override {
    if (bytes == 0) return;
    void* to = reach(destination, bytes);
    const void* from = reach(source, bytes);
    check(!lanes_->is_captured(lane) || (to != nullptr && from != nullptr),
          "ordinary memory was copied during a capture");
    std::shared_ptr<void> staged;
    if (from == nullptr) from = std::memcpy((staged = gradloom::allocate(bytes)).get(), source, bytes);
    lanes_->add(lane, [staged, from, bytes, to = to != nullptr ? to : destination] { std::memmove(to, from, bytes); });
    if (to == nullptr) finish(lane);
  }

  std::unique_ptr<Event> make_event() override { return lanes_->make_event(); }
  void finish(Lane lane) override { lanes_->finish(lane); }
  std::function<void()> capture(const std::function<void()>& work) override { return lanes_->capture(work); }

  Call compile(const cuda::Source& source) override {
    const auto [x, y, z] = source.grid;
    check(std::min({x, y, z}) > 0 && x <= INT32_MAX && std::max(y, z) <= UINT16_MAX && source.block > 0 &&
              source.block <= kMaxBlock,
          "no GPU can launch [{}] blocks of {} threads", join(source.grid), source.block);
    return [lanes = lanes_, kernel = HostKernel(source.text), grid = source.grid, block = source.block,
            seed = options_.seed](std::span<void* const> pointers) {
      check(pointers.size() == kernel.parameters(), "a kernel with {} parameters was given {}", kernel.parameters(),
            pointers.size());
      lanes->add(Lane::kCompute, [=, entry = kernel.entry(), reached = reach_all(pointers)] {
        run_grid(entry, reached.data(), grid, block, seed);
      });
    };
  }

  std::optional<LibraryCall> prepare(const cuda::Product& product, int choice) override {
    return offer(product, choice);
  }
  std::optional<LibraryCall> prepare(const cuda::Convolution& convolution, int choice) override {
    return offer(convolution, choice);
  }
  std::optional<LibraryCall> prepare(const cuda::Attention& attention) override {
    return is_half(attention.dtype) && attention.k[1] > 1 && attention.scale > 0 ? offer(attention, 0) : std::nullopt;
  }

  std::unique_ptr<Communicator> connect(Communicator& hosts, const Connection& connection) override {
    return reach_through(hosts, lanes_, connection);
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
  std::optional<LibraryCall> offer(const Case& asked, int choice) {
    if (!options_.has_libraries || choice >= kChoices) return std::nullopt;
    const LibraryCall library = call_of(library_for(asked));
    const bool is_slow = options_.fastest_choice.value_or(choice) != choice;
    const Call call = [lanes = lanes_, is_slow, now = library.call](std::span<void* const> pointers) {
      lanes->add(Lane::kCompute, [is_slow, now, reached = reach_all(pointers)] {
        if (is_slow) std::this_thread::sleep_for(kSlowKernel);
        now(reached);
      });
    };
    return LibraryCall{call, library.scratch_bytes};
  }

  HostOptions options_;
  std::shared_ptr<Lanes> lanes_;  // which events and memory may need after the driver has gone
};

}  // namespace

std::shared_ptr<cuda::Driver> open_host_driver(const HostOptions& options) {
  return std::make_shared<HostDriver>(options);
}

}  // namespace gradloom::test
