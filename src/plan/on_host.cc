#include "plan/on_host.h"

namespace gradloom {

PreparedKernel on_host(PreparedKernel kernel, const Types& operands, const Types& results, const Backend& backend) {
  if (backend.device().is_host()) return kernel;
  struct Copies {
    std::vector<Tensor> tensors;
    std::vector<void*> addresses;
  };
  const auto copies = std::make_shared<Copies>();
  for (const Type& type : chain(operands, results, Types{{DType::kU8, {kernel.scratch_bytes}}})) {
    copies->addresses.push_back(copies->tensors.emplace_back(uninitialized(type)).data());
  }
  const Kernel staged = [copies, inner = std::move(kernel.kernel), &backend](const Buffers& b) {
    const std::span addresses = copies->addresses;
    const auto bytes = [&](size_t index) { return static_cast<int64_t>(copies->tensors[index].bytes()); };
    const size_t first_result = b.operands.size();
    for (size_t i = 0; i < first_result; ++i) backend.copy(addresses[i], b.operands[i], bytes(i));
    backend.finish();
    inner({addresses.first(first_result), addresses.subspan(first_result, b.results.size()), addresses.back()});
    for (size_t i = 0; i < b.results.size(); ++i) {
      backend.copy(b.results[i], addresses[first_result + i], bytes(first_result + i));
    }
  };
  return {.kernel = staged, .slow_path = "it runs on the host", .waits = true};
}

}  // namespace gradloom
