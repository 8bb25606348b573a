#include "aligned_call.h"

#include "gpu.h"

namespace gradloom::cuda {
namespace {

// The bytes up to the next multiple of `alignment`.
int64_t gap_after(const void* address, int64_t alignment) {
  return static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(address) % alignment);
}

void copy(cudaStream_t stream, void* destination, const void* source, int64_t bytes) {
  check_cuda(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDeviceToDevice, stream), "align an array");
}

}  // namespace

LibraryCall for_any_alignment(const Gpu& gpu, AlignedCall aligned) {
  const int64_t scratch_bytes = aligned.unaligned_scratch_bytes();
  std::vector<void*> used(aligned.arrays.size() + 1);
  const auto call = [&gpu, aligned = std::move(aligned), used](std::span<void* const> given) mutable {
    cudaStream_t stream = gpu.stream(Device::Lane::kCompute);
    const std::vector<AlignedCall::Array>& arrays = aligned.arrays;
    check(given.size() == used.size(), "a library call has {} pointers, expected {}", given.size(), used.size());
    const auto scope = gpu.enter();
    for (size_t i = 0; i < arrays.size(); ++i) {
      used[i] = given[i];
      if (gap_after(given[i], arrays[i].alignment) == 0) continue;
      check_cuda(cudaMallocAsync(&used[i], arrays[i].bytes, stream), "align an array");
      if (!arrays[i].is_result) copy(stream, used[i], given[i], arrays[i].bytes);
    }
    auto* scratch = static_cast<std::byte*>(given.back());
    used.back() = aligned.scratch_bytes == 0 ? nullptr : scratch + gap_after(scratch, kScratchAlignment);

    aligned.call(used);

    for (size_t i = 0; i < arrays.size(); ++i) {
      if (used[i] == given[i]) continue;
      if (arrays[i].is_result) copy(stream, given[i], used[i], arrays[i].bytes);
      check_cuda(cudaFreeAsync(used[i], stream), "align an array");
    }
  };
  return {call, scratch_bytes};
}

}  // namespace gradloom::cuda
