#pragma once

#include <future>
#include <mutex>
#include <unordered_map>

#include "disk_cache.h"
#include "gpu.h"

namespace gradloom::cuda {

// The generated kernels that a GPU has loaded. They stay for as long as this does.
class Kernels {
 public:
  explicit Kernels(const Gpu& gpu) : gpu_(gpu) {}

  Call compile(const Source& source);
  // Waits for those that are being compiled. All are loaded at once, since loading may wait for a running kernel.
  void load_pending();

 private:
  struct Loaded {
    std::shared_ptr<CUlib_st> library;
    cudaKernel_t kernel = nullptr;
  };

  const Gpu& gpu_;
  DiskCache cache_ = DiskCache::of_user();
  std::mutex mutex_;
  std::unordered_map<std::string, Loaded> by_text_;
  std::vector<std::pair<Loaded*, std::future<std::string>>> pending_;
};

}  // namespace gradloom::cuda
