// One of NCCL's communicators. NCCL is loaded when the first is made, so that work on one GPU does without it.
#pragma once

#include <nccl.h>

#include <chrono>

#include "gpu.h"

namespace gradloom::cuda {

// Fails, saying what to do, if NCCL is not there.
void load_nccl();
// One member makes it, and all of them join with it.
ncclUniqueId make_nccl_id();

// It serves one thread at a time. After a failure it serves none.
class NcclChannel {
 public:
  NcclChannel(const Gpu& gpu, const ncclUniqueId& id, int member, int members, double timeout_seconds);
  NcclChannel(const NcclChannel&) = delete;
  NcclChannel& operator=(const NcclChannel&) = delete;
  ~NcclChannel() { close(); }

  // Runs, as one, the operations below that `queue` calls, and waits for them.
  void run(const std::function<void()>& queue);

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
  // Until NCCL has queued all that it was given, and the stream has done it.
  void wait();
  void close();

  const Gpu& gpu_;
  int member_;
  std::chrono::duration<double> timeout_;
  Stream stream_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace gradloom::cuda
