// One GPU, through the CUDA runtime.
#pragma once

#include <mutex>

#include "backends/cuda/driver.h"
#include "context.h"

namespace gradloom::cuda {

// Fails, saying which is missing, without a driver or a device.
int count_gpus();

using Stream = std::shared_ptr<CUstream_st>;

class Gpu {
 public:
  explicit Gpu(int ordinal);

  const Context& context() const { return context_; }
  // Whatever calls CUDA holds one of these meanwhile.
  Context::Scope enter() const { return Context::Scope(context_); }
  // It does not wait for the default stream.
  Stream make_stream() const;
  cudaStream_t stream(Device::Lane lane) const { return lanes_[static_cast<size_t>(lane)].get(); }

  const std::string& name() const { return name_; }
  // The same in every process, unlike the ordinal.
  const cudaUUID_t& uuid() const { return uuid_; }
  // 90 for sm_90.
  int architecture() const { return architecture_; }
  int64_t memory_bytes() const { return memory_bytes_; }

  // As Device has them.
  std::shared_ptr<void> allocate(int64_t bytes, Device::Memory memory) const;
  void copy(Device::Lane lane, void* destination, const void* source, int64_t bytes) const;
  void finish(Device::Lane lane) const { wait(stream(lane)); }
  std::function<void()> capture(const std::function<void()>& work) const;

  void wait(cudaStream_t stream) const;
  void wait(cudaEvent_t event) const;
  // A kernel may now wait for other ranks. So a wait fails after this long, and first calls `give_up`, if that is still
  // there, to end such kernels.
  void watch(double timeout_seconds, const std::shared_ptr<std::function<void()>>& give_up) const;

 private:
  void wait(const std::function<cudaError_t()>& block, const std::function<cudaError_t()>& query) const;

  Context context_;
  std::string name_;
  cudaUUID_t uuid_ = {};
  int architecture_ = 0;
  int64_t memory_bytes_ = 0;
  std::vector<Stream> lanes_;
  mutable std::mutex mutex_;
  mutable std::optional<double> timeout_seconds_;
  mutable std::vector<std::weak_ptr<std::function<void()>>> ways_to_give_up_;
};

std::unique_ptr<Device::Event> make_event(std::shared_ptr<const Gpu> gpu);

}  // namespace gradloom::cuda
