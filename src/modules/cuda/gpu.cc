#include "gpu.h"

#include <chrono>
#include <thread>

namespace gradloom::cuda {
namespace {

constexpr int kOldestArchitecture = 80;
// A wait that may time out spins for this long, and then sleeps between looks.
constexpr std::chrono::milliseconds kSpin(1);
constexpr std::chrono::microseconds kSleep(50);

int checked_ordinal(int ordinal) {
  const int count = count_gpus();
  check(ordinal >= 0 && ordinal < count, "there is no GPU {}, only 0 to {}", ordinal, count - 1);
  return ordinal;
}

std::string version_text(int version) { return strf("{}.{}", version / 1000, version % 1000 / 10); }

void check_allocation(cudaError_t status, int64_t bytes, const char* where) {
  if (status != cudaErrorMemoryAllocation) return check_cuda(status, "allocate memory");
  cudaGetLastError();
  fail("out of memory: there is no room {} for {} bytes; lower --batch-size, or set --memory-budget", where, bytes);
}

bool is_ordinary_memory(const void* address) {
  cudaPointerAttributes attributes = {};
  check_cuda(cudaPointerGetAttributes(&attributes, address), "locate memory");
  return attributes.type == cudaMemoryTypeUnregistered;
}

class GpuEvent final : public Device::Event {
 public:
  explicit GpuEvent(std::shared_ptr<const Gpu> gpu) : gpu_(std::move(gpu)) {
    const auto scope = gpu_->enter();
    cudaEvent_t event = nullptr;
    check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
    event_ = gpu_->context().owning(event, cudaEventDestroy);
  }

  void record(Device::Lane lane) override {
    const auto scope = gpu_->enter();
    check_cuda(cudaEventRecord(event_.get(), gpu_->stream(lane)), "record an event");
  }
  void hold(Device::Lane lane) override {
    const auto scope = gpu_->enter();
    check_cuda(cudaStreamWaitEvent(gpu_->stream(lane), event_.get(), 0), "make a stream wait");
  }
  void wait() override { gpu_->wait(event_.get()); }

 private:
  std::shared_ptr<const Gpu> gpu_;
  std::shared_ptr<CUevent_st> event_;
};

}  // namespace

int count_gpus() {
  int driver = 0;
  int count = 0;
  cudaDriverGetVersion(&driver);
  const cudaError_t status = cudaGetDeviceCount(&count);
  check(status == cudaSuccess || (driver > 0 && status != cudaErrorStubLibrary),
        "there is no NVIDIA driver (libcuda.so.1); install one for CUDA {} or later, or use --device cpu",
        CUDART_VERSION / 1000);
  check(status != cudaErrorInsufficientDriver, "the NVIDIA driver is for CUDA {}, expected {} or later; upgrade it",
        version_text(driver), CUDART_VERSION / 1000);
  check(status != cudaErrorNoDevice && (status != cudaSuccess || count > 0),
        "the NVIDIA driver finds no GPU; see nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu");
  check_cuda(status, "count the GPUs");
  return count;
}

Gpu::Gpu(int ordinal) : context_(checked_ordinal(ordinal)) {
  cudaDeviceProp properties = {};
  check_cuda(cudaGetDeviceProperties(&properties, ordinal), "describe the GPU");
  uuid_ = properties.uuid;
  architecture_ = 10 * properties.major + properties.minor;
  name_ = strf("{} (sm_{})", static_cast<const char*>(properties.name), architecture_);
  check(architecture_ >= kOldestArchitecture, "the GPU is {}, expected sm_{} or later", name_, kOldestArchitecture);
  memory_bytes_ = static_cast<int64_t>(properties.totalGlobalMem);
  while (std::ssize(lanes_) < Device::kLanes) lanes_.push_back(make_stream());
}

Stream Gpu::make_stream() const {
  const auto scope = enter();
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  return context_.owning(stream, cudaStreamDestroy);
}

std::shared_ptr<void> Gpu::allocate(int64_t bytes, Device::Memory memory) const {
  const auto scope = enter();
  bytes = std::max<int64_t>(bytes, 1);  // for an address that is not null
  void* address = nullptr;
  if (memory == Device::Memory::kPinned) {
    check_allocation(cudaMallocHost(&address, bytes), bytes, "in pinned memory");
    return context_.owning(address, cudaFreeHost);
  }
  check_allocation(cudaMalloc(&address, bytes), bytes, "on the GPU");
  return context_.owning(address, cudaFree);
}

void Gpu::copy(Device::Lane lane, void* destination, const void* source, int64_t bytes) const {
  if (bytes == 0) return;
  const auto scope = enter();
  const auto size = static_cast<size_t>(bytes);
  const bool is_download = is_ordinary_memory(destination);
  if (!is_download && is_ordinary_memory(source)) {
    // Only this call promises to be done with the source on return, without waiting for the lane.
    cudaMemcpyAttributes attributes = {.srcAccessOrder = cudaMemcpySrcAccessOrderDuringApiCall};
    size_t first = 0;
    return check_cuda(cudaMemcpyBatchAsync(&destination, &source, &size, 1, &attributes, &first, 1, stream(lane)),
                      "copy memory");
  }
  if (is_download) finish(lane);  // or CUDA would wait itself, with no timeout
  check_cuda(cudaMemcpyAsync(destination, source, size, cudaMemcpyDefault, stream(lane)), "copy memory");
  if (is_download) finish(lane);
}

void Gpu::wait(cudaStream_t stream) const {
  wait([=] { return cudaStreamSynchronize(stream); }, [=] { return cudaStreamQuery(stream); });
}

void Gpu::wait(cudaEvent_t event) const {
  wait([=] { return cudaEventSynchronize(event); }, [=] { return cudaEventQuery(event); });
}

void Gpu::wait(const std::function<cudaError_t()>& block, const std::function<cudaError_t()>& query) const {
  using Clock = std::chrono::steady_clock;
  const auto scope = enter();
  std::unique_lock lock(mutex_);
  const std::optional<double> timeout = timeout_seconds_;
  lock.unlock();
  const Clock::time_point start = Clock::now();
  cudaError_t status = cudaSuccess;
  while ((status = timeout ? query() : block()) == cudaErrorNotReady) {
    const std::chrono::duration<double> waited = Clock::now() - start;
    if (waited > kSpin) std::this_thread::sleep_for(kSleep);
    if (!timeout || waited.count() <= *timeout) continue;
    lock.lock();
    for (const auto& way : ways_to_give_up_) {
      if (const auto give_up = way.lock()) (*give_up)();
    }
    throw Error(describe_stall({}, *timeout));
  }
  check_cuda(status, "finish the GPU's work");
}

void Gpu::watch(double timeout_seconds, const std::shared_ptr<std::function<void()>>& give_up) const {
  const std::scoped_lock lock(mutex_);
  timeout_seconds_ = timeout_seconds;
  ways_to_give_up_.push_back(give_up);
}

std::function<void()> Gpu::capture(const std::function<void()>& work) const {
  const auto scope = enter();
  cudaStream_t compute = stream(Device::Lane::kCompute);
  // The stricter modes forbid the allocations that a library makes when it is first called.
  check_cuda(cudaStreamBeginCapture(compute, cudaStreamCaptureModeRelaxed), "capture a graph");
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(compute, &captured);
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> graph(captured, cudaGraphDestroy);
  if (failure) {
    cudaGetLastError();
    std::rethrow_exception(failure);
  }
  check_cuda(status, "capture a graph");

  cudaGraphExec_t instance = nullptr;
  check_cuda(cudaGraphInstantiate(&instance, graph.get(), 0), "instantiate a graph");
  return [this, compute, instance = context_.owning(instance, cudaGraphExecDestroy)] {
    const auto launching = enter();
    check_cuda(cudaGraphLaunch(instance.get(), compute), "launch a graph");
  };
}

std::unique_ptr<Device::Event> make_event(std::shared_ptr<const Gpu> gpu) {
  return std::make_unique<GpuEvent>(std::move(gpu));
}

}  // namespace gradloom::cuda
