// One GPU, through the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include "backends/cuda/driver.h"

namespace gradloom::cuda {

// `action` completes "cannot".
void check_cuda(cudaError_t status, std::string_view action);

// Fails, saying which is missing, without a driver or a device.
int count_gpus();

using Stream = std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)>;

class Gpu {
 public:
  explicit Gpu(int ordinal);

  // CUDA keeps a current device for each thread, so whatever calls it begins with this.
  void select() const;
  // It does not wait for the default stream.
  Stream make_stream() const;
  cudaStream_t stream(Device::Lane lane) const { return lanes_[static_cast<size_t>(lane)].get(); }

  const std::string& name() const { return name_; }
  // The same in every process, unlike the ordinal.
  const cudaUUID_t& uuid() const { return uuid_; }
  // 90 for sm_90.
  int architecture() const { return architecture_; }

  // As Device has them.
  std::shared_ptr<void> allocate(int64_t bytes, Device::Memory memory) const;
  void copy(Device::Lane lane, void* destination, const void* source, int64_t bytes) const;
  void finish(Device::Lane lane) const;
  std::function<void()> capture(const std::function<void()>& work) const;

 private:
  std::shared_ptr<void> allocate_shared(int64_t bytes) const;

  int ordinal_;
  std::string name_;
  cudaUUID_t uuid_ = {};
  int architecture_ = 0;
  bool can_share_memory_ = false;
  std::vector<Stream> lanes_;
};

std::unique_ptr<Device::Event> make_event(std::shared_ptr<const Gpu> gpu);

}  // namespace gradloom::cuda
