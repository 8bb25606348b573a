#include "kernels.h"

#include <algorithm>

#include "cubin.h"

namespace gradloom::cuda {

Call Kernels::compile(const Source& source) {
  check_launch(source);
  const std::scoped_lock lock(mutex_);
  auto found = by_text_.find(source.text);
  if (found == by_text_.end()) found = by_text_.emplace(source.text, load(source.text)).first;
  const Loaded& loaded = found->second;
  check(source.block <= loaded.most_threads, "a kernel has registers for {} threads in a block, expected {}",
        loaded.most_threads, source.block);
  if (std::ranges::min(source.grid) == 0) return [](std::span<void* const>) {};

  const dim3 grid(source.grid[0], source.grid[1], source.grid[2]);
  const dim3 block(source.block);
  return [this, kernel = loaded.kernel, grid, block,
          arguments = std::vector<void*>()](std::span<void* const> pointers) mutable {
    // CUDA takes the address of each argument, and only reads through it.
    arguments.clear();
    for (void* const& pointer : pointers) arguments.push_back(static_cast<void*>(const_cast<void**>(&pointer)));
    gpu_.select();
    check_cuda(cudaLaunchKernel(kernel, grid, block, arguments.data(), 0, gpu_.stream(Device::Lane::kCompute)),
               "launch a kernel");
  };
}

Kernels::Loaded Kernels::load(const std::string& text) const {
  const std::string cubin = compile_cubin(text, gpu_.architecture(), cache_);
  gpu_.select();
  cudaLibrary_t library = nullptr;
  check_cuda(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0), "load a kernel");
  Loaded loaded = {.library = {library, cudaLibraryUnload}};
  check_cuda(cudaLibraryGetKernel(&loaded.kernel, library, "run"), "load a kernel");
  // This also brings the code to the device now, instead of at its first launch.
  cudaFuncAttributes attributes = {};
  check_cuda(cudaFuncGetAttributes(&attributes, static_cast<const void*>(loaded.kernel)), "load a kernel");
  loaded.most_threads = attributes.maxThreadsPerBlock;
  return loaded;
}

}  // namespace gradloom::cuda
