#include "kernels.h"

#include <algorithm>

#include "cubin.h"

namespace gradloom::cuda {

Call Kernels::compile(const Source& source) {
  check_launch(source);
  const std::scoped_lock lock(mutex_);
  const auto [found, is_new] = by_text_.try_emplace(source.text);
  if (is_new) pending_.emplace_back(&found->second, start_compiling(source.text, gpu_.architecture(), cache_));
  if (std::ranges::min(source.grid) == 0) return [](std::span<void* const>) {};

  const dim3 grid(source.grid[0], source.grid[1], source.grid[2]);
  const dim3 block(source.block);
  return [this, &loaded = found->second, grid, block,
          arguments = std::vector<void*>()](std::span<void* const> pointers) mutable {
    load_pending();
    check(loaded.kernel != nullptr, "a kernel could not be compiled");
    // CUDA takes the address of each argument, and only reads through it.
    arguments.clear();
    for (void* const& pointer : pointers) arguments.push_back(static_cast<void*>(const_cast<void**>(&pointer)));
    const auto scope = gpu_.enter();
    check_cuda(cudaLaunchKernel(loaded.kernel, grid, block, arguments.data(), 0, gpu_.stream(Device::Lane::kCompute)),
               "launch a kernel");
  };
}

void Kernels::load_pending() {
  const std::scoped_lock lock(mutex_);
  while (!pending_.empty()) {
    auto [loaded, compiling] = std::move(pending_.back());
    pending_.pop_back();
    const std::string cubin = compiling.get();
    const auto scope = gpu_.enter();
    cudaLibrary_t library = nullptr;
    check_cuda(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0), "load a kernel");
    loaded->library = gpu_.context().owning(library, cudaLibraryUnload);
    check_cuda(cudaLibraryGetKernel(&loaded->kernel, library, "run"), "load a kernel");
    // This brings the code to the device now, instead of at its first launch.
    cudaFuncAttributes attributes = {};
    check_cuda(cudaFuncGetAttributes(&attributes, static_cast<const void*>(loaded->kernel)), "load a kernel");
  }
}

}  // namespace gradloom::cuda
