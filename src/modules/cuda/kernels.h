#pragma once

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

 private:
  struct Loaded {
    std::shared_ptr<CUlib_st> library;
    cudaKernel_t kernel = nullptr;
    int most_threads = 0;  // in a block
  };

  Loaded load(const std::string& text) const;

  const Gpu& gpu_;
  DiskCache cache_ = DiskCache::of_user();
  std::mutex mutex_;
  std::unordered_map<std::string, Loaded> by_text_;
};

}  // namespace gradloom::cuda
