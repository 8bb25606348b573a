// One of NCCL's communicators. NCCL is loaded when the first is made, so that work on one GPU does without it.
#pragma once

#include <nccl.h>

#include <chrono>
#include <mutex>

#include "gpu.h"

namespace gradloom::cuda {

// Fails, saying what to do, if NCCL is not there.
void load_nccl();
// One member makes it, and all of them join with it.
ncclUniqueId make_nccl_id();

// It serves one thread at a time, but any may close it. After that, or a failure, it serves none.
class NcclChannel {
 public:
  NcclChannel(const Gpu& gpu, cudaStream_t stream, const ncclUniqueId& id, int member, int members,
              double timeout_seconds);
  NcclChannel(const NcclChannel&) = delete;
  NcclChannel& operator=(const NcclChannel&) = delete;
  ~NcclChannel() { close(); }

  // Queues on the stream, as one, the operations below that `calls` makes.
  void queue(const std::function<void()>& calls);
  // Ends its kernels, without waiting for any other rank.
  void close();

  // All in place.
  void sum_for_all(void* data, int64_t count, DType dtype);
  void sum_for(int root, void* data, int64_t count, DType dtype);
  // Member i gets the sums of the i-th run of `count` elements.
  void sum_for_each(void* data, int64_t count, DType dtype);
  void copy_from(int root, void* data, int64_t bytes);
  // Member i gives the i-th run of `bytes`.
  void copy_from_each(void* data, int64_t bytes);
  void send(int to, const void* data, int64_t bytes);
  void receive(int from, void* data, int64_t bytes);

 private:
  // Until NCCL has queued all that it was given.
  void settle();

  const Gpu& gpu_;
  cudaStream_t stream_;
  int member_;
  std::chrono::duration<double> timeout_;
  std::recursive_mutex mutex_;
  ncclComm_t communicator_ = nullptr;
  std::shared_ptr<std::function<void()>> give_up_ = std::make_shared<std::function<void()>>([this] { close(); });
};

}  // namespace gradloom::cuda
