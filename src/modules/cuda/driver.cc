// Puts the module's parts together.
#include "backends/cuda/driver.h"

#include "communicator.h"
#include "engines.h"
#include "kernels.h"
#include "product.h"

namespace gradloom::cuda {
namespace {

class NvidiaDriver final : public Driver, public std::enable_shared_from_this<NvidiaDriver> {
 public:
  explicit NvidiaDriver(int ordinal) : gpu_(ordinal), kernels_(gpu_), products_(gpu_), engines_(gpu_) {}
  NvidiaDriver(const NvidiaDriver&) = delete;
  NvidiaDriver& operator=(const NvidiaDriver&) = delete;
  // What is queued may need the kernels and the handles.
  ~NvidiaDriver() override {
    const auto scope = gpu_.enter();
    cudaStreamSynchronize(gpu_.stream(Lane::kCompute));
  }

  std::string name() const override {
    return strf("{}, cuBLASLt {}, cuDNN {}", gpu_.name(), cublasLtGetVersion(), cudnnGetVersion());
  }
  int64_t memory_bytes() const override { return gpu_.memory_bytes(); }

  std::shared_ptr<void> allocate(int64_t bytes, Memory memory) override { return gpu_.allocate(bytes, memory); }
  void copy(Lane lane, void* destination, const void* source, int64_t bytes) override {
    gpu_.copy(lane, destination, source, bytes);
  }
  std::unique_ptr<Event> make_event() override { return cuda::make_event(shared_gpu()); }
  void finish(Lane lane) override {
    kernels_.load_pending();
    gpu_.finish(lane);
  }
  std::function<void()> capture(const std::function<void()>& work) override { return owning(gpu_.capture(work)); }

  Call compile(const Source& source) override { return owning(kernels_.compile(source)); }
  std::optional<LibraryCall> prepare(const Product& product, int choice) override {
    const auto scope = gpu_.enter();
    return offer(products_.prepare(product, choice));
  }
  std::optional<LibraryCall> prepare(const Convolution& convolution, int choice) override {
    const auto scope = gpu_.enter();
    return offer(prepare_convolution(engines_, convolution, choice));
  }
  std::optional<LibraryCall> prepare(const Attention& attention) override {
    const auto scope = gpu_.enter();
    return offer(prepare_attention(engines_, attention));
  }

  std::unique_ptr<Communicator> connect(Communicator& hosts, const Connection& connection) override {
    return connect_gpus(shared_gpu(), hosts, connection);
  }

 private:
  // The parts refer to each other, so whatever is handed out keeps all of them alive.
  template <class... Args>
  std::function<void(Args...)> owning(const std::function<void(Args...)>& work) {
    return [both = std::pair(shared_from_this(), work)](Args... args) { both.second(args...); };
  }
  std::shared_ptr<const Gpu> shared_gpu() { return {shared_from_this(), &gpu_}; }

  std::optional<LibraryCall> offer(std::optional<AlignedCall> aligned) {
    if (!aligned) return std::nullopt;
    const LibraryCall call = for_any_alignment(gpu_, *std::move(aligned));
    return LibraryCall{owning(call.call), call.scratch_bytes};
  }

  Gpu gpu_;
  Kernels kernels_;
  Products products_;
  Engines engines_;
};

std::shared_ptr<Driver> open_nvidia_driver(int ordinal) { return std::make_shared<NvidiaDriver>(ordinal); }

}  // namespace
}  // namespace gradloom::cuda

const gradloom::cuda::DriverModule gradloom_cuda_3 = {gradloom::cuda::count_gpus, gradloom::cuda::open_nvidia_driver};
