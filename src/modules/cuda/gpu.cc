#include "gpu.h"

#include <utility>

namespace gradloom::cuda {
namespace {

constexpr int kOldestArchitecture = 80;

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
    gpu_->select();
    check_cuda(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "make an event");
  }
  GpuEvent(const GpuEvent&) = delete;
  GpuEvent& operator=(const GpuEvent&) = delete;
  ~GpuEvent() override { cudaEventDestroy(event_); }

  void record(Device::Lane lane) override {
    gpu_->select();
    check_cuda(cudaEventRecord(event_, gpu_->stream(lane)), "record an event");
  }
  void hold(Device::Lane lane) override {
    gpu_->select();
    check_cuda(cudaStreamWaitEvent(gpu_->stream(lane), event_, 0), "make a stream wait");
  }
  void wait() override {
    gpu_->select();
    check_cuda(cudaEventSynchronize(event_), "finish the GPU's work");
  }

 private:
  std::shared_ptr<const Gpu> gpu_;
  cudaEvent_t event_ = nullptr;
};

}  // namespace

void check_cuda(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a library would later take the error for its own
  fail("CUDA cannot {}: {} ({})", action, cudaGetErrorString(status), cudaGetErrorName(status));
}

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

Gpu::Gpu(int ordinal) : ordinal_(ordinal) {
  const int count = count_gpus();
  check(ordinal >= 0 && ordinal < count, "there is no GPU {}, only 0 to {}", ordinal, count - 1);
  cudaDeviceProp properties = {};
  check_cuda(cudaGetDeviceProperties(&properties, ordinal), "describe the GPU");
  uuid_ = properties.uuid;
  architecture_ = 10 * properties.major + properties.minor;
  name_ = strf("{} (sm_{})", static_cast<const char*>(properties.name), architecture_);
  check(architecture_ >= kOldestArchitecture, "the GPU is {}, expected sm_{} or later", name_, kOldestArchitecture);
  can_share_memory_ = properties.concurrentManagedAccess != 0;
  lanes_.push_back(make_stream());
  lanes_.push_back(make_stream());
}

void Gpu::select() const { check_cuda(cudaSetDevice(ordinal_), "use the GPU"); }

Stream Gpu::make_stream() const {
  select();
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  return {stream, cudaStreamDestroy};
}

std::shared_ptr<void> Gpu::allocate(int64_t bytes, Device::Memory memory) const {
  select();
  bytes = std::max<int64_t>(bytes, 1);  // for an address that is not null
  if (memory == Device::Memory::kShared) return allocate_shared(bytes);
  void* address = nullptr;
  if (memory == Device::Memory::kPinned) {
    check_allocation(cudaMallocHost(&address, bytes), bytes, "in pinned memory");
    return {address, cudaFreeHost};
  }
  check_allocation(cudaMalloc(&address, bytes), bytes, "on the GPU");
  return {address, cudaFree};
}

std::shared_ptr<void> Gpu::allocate_shared(int64_t bytes) const {
  check(can_share_memory_, "{} cannot share managed memory with a running host, as under WSL; use --device cpu", name_);
  // CUDA would grant more than there is, and then page it in and out in every step.
  size_t free = 0;
  size_t total = 0;
  check_cuda(cudaMemGetInfo(&free, &total), "measure the GPU's memory");
  void* address = nullptr;
  if (std::cmp_greater(bytes, free)) check_allocation(cudaErrorMemoryAllocation, bytes, "on the GPU");
  check_allocation(cudaMallocManaged(&address, bytes, cudaMemAttachGlobal), bytes, "on the GPU");
  std::shared_ptr<void> owner(address, cudaFree);
  const cudaMemLocation here = {.type = cudaMemLocationTypeDevice, .id = ordinal_};
  check_cuda(cudaMemAdvise(address, bytes, cudaMemAdviseSetPreferredLocation, here), "place memory");
  // On no lane, since another thread may be using each.
  check_cuda(cudaMemPrefetchAsync(address, bytes, here, 0, cudaStreamPerThread), "place memory");
  check_cuda(cudaStreamSynchronize(cudaStreamPerThread), "place memory");
  return owner;
}

void Gpu::copy(Device::Lane lane, void* destination, const void* source, int64_t bytes) const {
  if (bytes == 0) return;
  select();
  check_cuda(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream(lane)), "copy memory");
  // CUDA is mostly done with ordinary memory by now, but does not promise it.
  if (is_ordinary_memory(source) || is_ordinary_memory(destination)) finish(lane);
}

void Gpu::finish(Device::Lane lane) const {
  select();
  check_cuda(cudaStreamSynchronize(stream(lane)), "finish the GPU's work");
}

std::function<void()> Gpu::capture(const std::function<void()>& work) const {
  select();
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
  return [this, compute, instance = std::shared_ptr<CUgraphExec_st>(instance, cudaGraphExecDestroy)] {
    select();
    check_cuda(cudaGraphLaunch(instance.get(), compute), "launch a graph");
  };
}

std::unique_ptr<Device::Event> make_event(std::shared_ptr<const Gpu> gpu) {
  return std::make_unique<GpuEvent>(std::move(gpu));
}

}  // namespace gradloom::cuda
