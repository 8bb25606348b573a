// How the dense convolutions share their work between threads.
#pragma once

#include <algorithm>
#include <numeric>

#include "backends/cpu/kernels/conv.h"
#include "backends/cpu/kernels/float_ptr.h"
#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/kernels/sweep.h"

namespace gradloom::cpu {

// Into how many parts to cut each of `jobs` equal jobs, so that the threads get nearly even shares.
inline int64_t parts_to_share(int64_t jobs) {
  const int64_t threads = thread_count();
  return std::min(threads / std::gcd(threads, jobs), ceil_div(4 * threads, jobs));
}

// dw is a sum of `terms`, each a few pixels, and Method computes it a block at a time. When there are too few blocks
// to share out, the terms are cut into parts too, and each part gets a whole dw in the scratch. Method has:
//   int64_t dw_size(), blocks(), terms();
//   static constexpr int64_t kFewestTerms;  // that are worth a job
//   int64_t scratch_size();  // floats for one thread, in whole cache lines
//   void sum(int64_t block, Interval terms, ConstFloatPtr x, ConstFloatPtr dy, float* dw, float* scratch);
template <class Method>
class BlockedWeightGrad final : public Conv {
 public:
  explicit BlockedWeightGrad(const ConvShape& shape)
      : method_(shape),
        parts_(std::min(parts_to_share(method_.blocks()), ceil_div(method_.terms(), Method::kFewestTerms))),
        threads_(static_cast<int>(std::min<int64_t>(thread_count(), parts_ * method_.blocks()))) {}

  int64_t scratch_bytes() const override {
    const int64_t partials = parts_ > 1 ? parts_ * method_.dw_size() : 0;
    return (threads_ * method_.scratch_size() + partials) * int64_t{sizeof(float)};
  }

  void run(ConstFloatPtr x, ConstFloatPtr dy, FloatPtr dw, void* scratch) const override {
    const int64_t blocks = method_.blocks(), terms = method_.terms(), dw_size = method_.dw_size();
    const int64_t jobs = parts_ * blocks;
    auto* floats = static_cast<float*>(scratch);
    float* partials = parts_ > 1 ? floats + threads_ * method_.scratch_size() : dw.floats();
    parallel_jobs(threads_, jobs, [&](int64_t job, int64_t /*previous*/, int thread) {
      const int64_t part = job / blocks;
      method_.sum(job % blocks, {terms * part / parts_, terms * (part + 1) / parts_}, x, dy, partials + part * dw_size,
                  floats + thread * method_.scratch_size());
    });
    if (parts_ > 1) sum_partials(partials, parts_, dw_size, dw, dw_size);
  }

 private:
  Method method_;
  int64_t parts_;
  int threads_;
};

}  // namespace gradloom::cpu
