#include "gpu/stand_in/driver.h"

#include <dlfcn.h>

#include <cstring>
#include <set>
#include <utility>

#include "cubin.h"
#include "engines.h"
#include "product.h"

namespace gradloom::test {
namespace {

using namespace cuda;

constexpr std::align_val_t kDeviceAlignment{256};
constexpr int64_t kMemoryBytes = 85'000'000'000;

// What cuDNN wants to know of a GPU.
std::string description_of(int architecture) {
  constexpr const char* kA100 = R"("deviceName": "NVIDIA A100", "deviceVer": 800, "multiProcessorCount": 108,
      "maxSharedMemoryPerBlockOptin": 166912, "l2CacheSize": 41943040, "smClockRateKHz": 1410000,
      "memClockRateKHz": 1593000)";
  constexpr const char* kH100 = R"("deviceName": "NVIDIA H100", "deviceVer": 900, "multiProcessorCount": 132,
      "maxSharedMemoryPerBlockOptin": 232448, "l2CacheSize": 52428800, "smClockRateKHz": 1980000,
      "memClockRateKHz": 2619000)";
  constexpr const char* kBoth = R"("warpSize": 32, "maxSharedMemoryPerBlock": 49152,
      "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536, "regsPerBlock": 65536, "maxCtasPerSM": 32,
      "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxGridSize": [2147483647, 65535, 65535],
      "maxBlockSize": [1024, 1024, 64], "supportCoopLaunch": 1, "isTccDriver": 0, "pciDeviceId": 0, "cudaDeviceId": 0,
      "driverVer": 13000)";
  check(architecture == 80 || architecture == 90, "there is no description of sm_{}", architecture);
  return strf(R"({{"totalGlobalMem": {}, {}, {}}})", kMemoryBytes, architecture == 80 ? kA100 : kH100, kBoth);
}

[[noreturn]] void refuse(std::span<void* const> = {}) { fail("the stand-in for a GPU runs nothing"); }

std::optional<LibraryCall> offer(const std::optional<AlignedCall>& aligned) {
  if (!aligned) return std::nullopt;
  return LibraryCall{refuse, aligned->unaligned_scratch_bytes()};
}

class PassedEvent final : public Device::Event {
 public:
  void record(Device::Lane) override {}
  void hold(Device::Lane) override {}
  void wait() override {}
};

class StandIn final : public Driver {
 public:
  StandIn(int architecture, CompileText compile)
      : engines_(architecture, description_of(architecture)), compile_(std::move(compile)) {}

  std::string name() const override { return strf("a stand-in (sm_{})", engines_.architecture()); }
  int64_t memory_bytes() const override { return kMemoryBytes; }

  std::shared_ptr<void> allocate(int64_t bytes, Memory) override {
    return {operator new(bytes, kDeviceAlignment), [](void* address) { operator delete(address, kDeviceAlignment); }};
  }
  void copy(Lane, void* destination, const void* source, int64_t bytes) override {
    if (bytes > 0) std::memcpy(destination, source, bytes);
  }
  std::unique_ptr<Event> make_event() override { return std::make_unique<PassedEvent>(); }
  void finish(Lane) override {
    const std::scoped_lock lock(mutex_);
    for (std::future<void>& compiling : std::exchange(pending_, {})) compiling.get();
  }
  std::function<void()> capture(const std::function<void()>&) override { refuse(); }

  Call compile(const Source& source) override {
    check_launch(source);
    const std::scoped_lock lock(mutex_);
    if (compiled_.insert(source.text).second) pending_.push_back(compile_(source.text));
    return refuse;
  }
  std::optional<LibraryCall> prepare(const Product& product, int choice) override {
    return choice == 0 && describe(product) ? std::optional(LibraryCall{refuse}) : std::nullopt;
  }
  std::optional<LibraryCall> prepare(const Convolution& convolution, int choice) override {
    return offer(prepare_convolution(engines_, convolution, choice));
  }
  std::optional<LibraryCall> prepare(const Attention& attention) override {
    return offer(prepare_attention(engines_, attention));
  }

  std::unique_ptr<Communicator> connect(Communicator& hosts, const Connection&) override { return hosts.split(0); }

 private:
  Engines engines_;
  CompileText compile_;
  std::mutex mutex_;
  std::set<std::string> compiled_;
  std::vector<std::future<void>> pending_;
};

}  // namespace

std::future<void> compile_for_both(const std::string& text) {
  const auto wait = [](std::future<std::string> ampere, std::future<std::string> hopper) {
    ampere.get();
    hopper.get();
  };
  const DiskCache cache = DiskCache::of_user();
  return std::async(std::launch::deferred, wait, start_compiling(text, 80, cache), start_compiling(text, 90, cache));
}

std::shared_ptr<Driver> make_stand_in(int architecture, CompileText compile) {
  // cuDNN proposes the engines that it compiles only if it can open a driver. The toolkit's stub will do.
  if (dlopen("libcuda.so.1", RTLD_NOW) == nullptr) {
    check(dlopen(GRADLOOM_DRIVER_STUB, RTLD_NOW) != nullptr, "cannot load {}", GRADLOOM_DRIVER_STUB);
  }
  return std::make_shared<StandIn>(architecture, std::move(compile));
}

}  // namespace gradloom::test
