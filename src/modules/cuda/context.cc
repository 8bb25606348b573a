#include "context.h"

#include <cuda.h>

#include "base/error.h"

namespace gradloom::cuda {
namespace {

// The runtime has only cudaSetDevice. Going back with that would make a context on GPU 0 for a thread that had none.
template <class Function>
Function* driver_function(const char* name) {
  constexpr unsigned kVersion = 13000;
  void* address = nullptr;
  check_cuda(cudaGetDriverEntryPointByVersion(name, &address, kVersion, cudaEnableDefault, nullptr), "use the driver");
  check(address != nullptr, "the NVIDIA driver has no {}", name);
  return reinterpret_cast<Function*>(address);
}

struct ContextCalls {
  decltype(&cuDeviceGet) device = driver_function<decltype(cuDeviceGet)>("cuDeviceGet");
  decltype(&cuDevicePrimaryCtxRetain) retain =
      driver_function<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain");
  decltype(&cuCtxPushCurrent) push = driver_function<decltype(cuCtxPushCurrent)>("cuCtxPushCurrent");
  decltype(&cuCtxPopCurrent) pop = driver_function<decltype(cuCtxPopCurrent)>("cuCtxPopCurrent");
};

const ContextCalls& context_calls() {
  static const ContextCalls calls;
  return calls;
}

}  // namespace

void check_cuda(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a library would later take the error for its own
  fail("CUDA cannot {}: {} ({})", action, cudaGetErrorString(status), cudaGetErrorName(status));
}

Context::Context(int ordinal) {
  CUdevice device = 0;
  CUresult status = context_calls().device(&device, ordinal);
  if (status == CUDA_SUCCESS) status = context_calls().retain(&context_, device);
  // The driver's codes have the runtime's numbers.
  check_cuda(static_cast<cudaError_t>(status), "use the GPU");
}

Context::Scope::Scope(const Context& context) : is_entered_(context_calls().push(context.context_) == CUDA_SUCCESS) {}

Context::Scope::~Scope() {
  CUcontext left = nullptr;
  if (is_entered_) context_calls().pop(&left);
}

}  // namespace gradloom::cuda
