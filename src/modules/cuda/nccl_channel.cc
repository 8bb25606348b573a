#include "nccl_channel.h"

#include <dlfcn.h>

#include <thread>
#include <utility>

#include "comm/communicator.h"

namespace gradloom::cuda {
namespace {

using Clock = std::chrono::steady_clock;

void* find_symbol(const char* name) {
  static void* const library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  void* address = library ? dlsym(library, name) : nullptr;
  check(address != nullptr, "several GPUs need NCCL, and {}; install NCCL 2.14 or later, and put it on LD_LIBRARY_PATH",
        library ? strf("libnccl.so.2 has no {}", name) : "libnccl.so.2 cannot be loaded");
  return address;
}

#define NCCL_FUNCTION(name) reinterpret_cast<decltype(&(name))>(find_symbol(#name))

const auto& nccl() {
  static const struct {
    decltype(&ncclGetErrorString) error_text = NCCL_FUNCTION(ncclGetErrorString);
    decltype(&ncclGetLastError) last_error = NCCL_FUNCTION(ncclGetLastError);
    decltype(&ncclGetUniqueId) make_id = NCCL_FUNCTION(ncclGetUniqueId);
    decltype(&ncclCommInitRankConfig) join = NCCL_FUNCTION(ncclCommInitRankConfig);
    decltype(&ncclCommGetAsyncError) state = NCCL_FUNCTION(ncclCommGetAsyncError);
    decltype(&ncclCommAbort) abort = NCCL_FUNCTION(ncclCommAbort);
    decltype(&ncclGroupStart) start_group = NCCL_FUNCTION(ncclGroupStart);
    decltype(&ncclGroupEnd) end_group = NCCL_FUNCTION(ncclGroupEnd);
    decltype(&ncclAllReduce) all_reduce = NCCL_FUNCTION(ncclAllReduce);
    decltype(&ncclReduce) reduce = NCCL_FUNCTION(ncclReduce);
    decltype(&ncclReduceScatter) reduce_scatter = NCCL_FUNCTION(ncclReduceScatter);
    decltype(&ncclBroadcast) broadcast = NCCL_FUNCTION(ncclBroadcast);
    decltype(&ncclAllGather) all_gather = NCCL_FUNCTION(ncclAllGather);
    decltype(&ncclSend) send = NCCL_FUNCTION(ncclSend);
    decltype(&ncclRecv) receive = NCCL_FUNCTION(ncclRecv);
  } functions;
  return functions;
}

void check_nccl(ncclResult_t status) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  fail("NCCL failed: {}. {}", nccl().error_text(status), nccl().last_error(nullptr));
}

ncclDataType_t summed_type(DType dtype) {
  switch (dtype) {
    case DType::kF32: return ncclFloat32;
    case DType::kF64: return ncclFloat64;
    case DType::kI32: return ncclInt32;
    case DType::kI64: return ncclInt64;
    default: fail("ranks cannot sum {}", dtype);
  }
}

}  // namespace

void load_nccl() { nccl(); }

ncclUniqueId make_nccl_id() {
  ncclUniqueId id = {};
  check_nccl(nccl().make_id(&id));
  return id;
}

NcclChannel::NcclChannel(const Gpu& gpu, cudaStream_t stream, const ncclUniqueId& id, int member, int members,
                         double timeout_seconds)
    : gpu_(gpu), stream_(stream), member_(member), timeout_(timeout_seconds) {
  const auto scope = gpu.enter();
  ncclConfig_t configuration = NCCL_CONFIG_INITIALIZER;
  configuration.blocking = 0;  // a call that blocks could not be given up
  try {
    check_nccl(nccl().join(&communicator_, members, id, member, &configuration));
    settle();
  } catch (...) {
    close();
    throw;
  }
  gpu.watch(timeout_seconds, give_up_);
}

void NcclChannel::queue(const std::function<void()>& calls) {
  const std::scoped_lock lock(mutex_);
  check(communicator_ != nullptr, "NCCL has failed before");
  const auto scope = gpu_.enter();
  check_nccl(nccl().start_group());
  bool is_group_open = true;
  try {
    calls();
    is_group_open = false;
    check_nccl(nccl().end_group());
    settle();
  } catch (...) {
    if (is_group_open) nccl().end_group();
    close();
    throw;
  }
}

void NcclChannel::settle() {
  const Clock::time_point start = Clock::now();
  for (ncclResult_t state = ncclInProgress; state == ncclInProgress; std::this_thread::yield()) {
    check_nccl(nccl().state(communicator_, &state));
    check_nccl(state);
    if (Clock::now() - start > timeout_) throw Error(describe_stall({}, timeout_.count()));
  }
}

void NcclChannel::close() {
  const std::scoped_lock lock(mutex_);
  const auto scope = gpu_.enter();
  if (communicator_) nccl().abort(std::exchange(communicator_, nullptr));
}

void NcclChannel::sum_for_all(void* data, int64_t count, DType dtype) {
  check_nccl(nccl().all_reduce(data, data, count, summed_type(dtype), ncclSum, communicator_, stream_));
}

void NcclChannel::sum_for(int root, void* data, int64_t count, DType dtype) {
  check_nccl(nccl().reduce(data, data, count, summed_type(dtype), ncclSum, root, communicator_, stream_));
}

void NcclChannel::sum_for_each(void* data, int64_t count, DType dtype) {
  void* own = static_cast<std::byte*>(data) + member_ * count * size_of(dtype);
  check_nccl(nccl().reduce_scatter(data, own, count, summed_type(dtype), ncclSum, communicator_, stream_));
}

void NcclChannel::copy_from(int root, void* data, int64_t bytes) {
  check_nccl(nccl().broadcast(data, data, bytes, ncclUint8, root, communicator_, stream_));
}

void NcclChannel::copy_from_each(void* data, int64_t bytes) {
  const void* own = static_cast<std::byte*>(data) + member_ * bytes;
  check_nccl(nccl().all_gather(own, data, bytes, ncclUint8, communicator_, stream_));
}

void NcclChannel::send(int to, const void* data, int64_t bytes) {
  check_nccl(nccl().send(data, bytes, ncclUint8, to, communicator_, stream_));
}

void NcclChannel::receive(int from, void* data, int64_t bytes) {
  check_nccl(nccl().receive(data, bytes, ncclUint8, from, communicator_, stream_));
}

}  // namespace gradloom::cuda
