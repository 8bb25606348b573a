#include "ops/host.h"
#include "plan/shared_kernels.h"

namespace gradloom {
namespace {

std::vector<Tensor> borrowed(const Types& types, std::span<void* const> addresses) {
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < types.size(); ++i) {
    tensors.emplace_back(types[i].dtype, types[i].shape, std::shared_ptr<void>(std::shared_ptr<void>(), addresses[i]));
  }
  return tensors;
}

}  // namespace

PreparedKernel prepare_host_op(const KernelSpec& spec, const Backend& backend) {
  const HostOp* host = HostOp::of(*spec.op);
  if (is_host(backend.device())) {
    return {
        [=](const Buffers& b) { host->run(borrowed(spec.operands, b.operands), borrowed(spec.results, b.results)); }};
  }
  std::vector<Tensor> operands, results;
  for (const Type& type : spec.operands) operands.push_back(uninitialized(type));
  for (const Type& type : spec.results) results.push_back(uninitialized(type));
  const Kernel staged = [=, &backend](const Buffers& b) mutable {
    for (size_t i = 0; i < operands.size(); ++i) backend.copy(operands[i].data(), b.operands[i], spec[i].bytes());
    backend.finish();
    host->run(operands, results);
    for (size_t i = 0; i < results.size(); ++i) backend.copy(b.results[i], results[i].data(), spec.results[i].bytes());
  };
  return {.kernel = staged, .slow_path = "it runs on the host", .waits = true};
}

}  // namespace gradloom
