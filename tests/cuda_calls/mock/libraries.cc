// It includes none of NVIDIA's headers but for one type, so that a function need declare only the parameters that it
// uses.
#include "cuda_calls/mock/libraries.h"

#include <driver_types.h>

#include <map>

namespace gradloom::test {

std::vector<LoggedCall>& logged_calls() {
  thread_local std::vector<LoggedCall> calls;
  return calls;
}

std::vector<std::intptr_t>& context_stack() {
  thread_local std::vector<std::intptr_t> stack = {0};
  return stack;
}

namespace {

int log_call(const char* name) {
  logged_calls().push_back({name, context_stack().back()});
  return 0;
}

template <class T>
int give(T* place, T value) {
  *place = value;
  return 0;
}

int get_device(int* device, int ordinal) { return give(device, ordinal); }
int retain_context(std::intptr_t* context, int device) { return give<std::intptr_t>(context, device + 1); }
int push_context(std::intptr_t context) { return context_stack().push_back(context), 0; }
int pop_context() { return context_stack().pop_back(), 0; }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
#define EXPORTED extern "C" [[gnu::visibility("default")]] int
#define LOGGED(name) \
  EXPORTED name() { return log_call(#name); }
#define MAKER(name) \
  EXPORTED name(std::intptr_t* handle) { return give<std::intptr_t>(handle, 256) + log_call(#name); }

EXPORTED cudaDriverGetVersion(int* version) { return give(version, 13000); }
EXPORTED cudaGetDeviceCount(int* count) { return give(count, 4); }
EXPORTED cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  properties->uuid.bytes[0] = static_cast<char>(ordinal);
  return give(&properties->major, 9);
}
EXPORTED cudaGetDriverEntryPointByVersion(const char* name, void** function) {
  const std::map<std::string, void*> functions = {{"cuDeviceGet", reinterpret_cast<void*>(get_device)},
                                                  {"cuDevicePrimaryCtxRetain", reinterpret_cast<void*>(retain_context)},
                                                  {"cuCtxPushCurrent", reinterpret_cast<void*>(push_context)},
                                                  {"cuCtxPopCurrent", reinterpret_cast<void*>(pop_context)}};
  return give(function, functions.at(name));
}
EXPORTED ncclCommGetAsyncError(void* /*communicator*/, int* state) { return give(state, 0); }

// clang-format off
MAKER(cudaStreamCreateWithFlags) MAKER(cudaMalloc) MAKER(cudaMallocHost) MAKER(cudaEventCreateWithFlags)
MAKER(cudaGraphInstantiate) MAKER(ncclCommInitRankConfig)
LOGGED(cudaStreamDestroy) LOGGED(cudaStreamSynchronize) LOGGED(cudaStreamQuery) LOGGED(cudaStreamWaitEvent)
LOGGED(cudaFree) LOGGED(cudaFreeHost) LOGGED(cudaPointerGetAttributes) LOGGED(cudaMemcpyAsync) LOGGED(cudaEventDestroy)
LOGGED(cudaEventRecord) LOGGED(cudaEventSynchronize) LOGGED(cudaStreamBeginCapture) LOGGED(cudaGraphLaunch)
LOGGED(cudaStreamEndCapture) LOGGED(cudaGraphExecDestroy)
LOGGED(ncclGetErrorString) LOGGED(ncclGetLastError) LOGGED(ncclGetUniqueId)
LOGGED(ncclCommAbort) LOGGED(ncclGroupStart) LOGGED(ncclGroupEnd) LOGGED(ncclAllReduce) LOGGED(ncclReduce)
LOGGED(ncclReduceScatter) LOGGED(ncclBroadcast) LOGGED(ncclAllGather) LOGGED(ncclSend) LOGGED(ncclRecv)
// clang-format on
// NOLINTEND(readability-identifier-naming)

}  // namespace gradloom::test
