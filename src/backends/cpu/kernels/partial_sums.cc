#include "backends/cpu/kernels/partial_sums.h"

#include <algorithm>

#include "backends/cpu/kernels/parallel.h"

namespace gradloom::cpu {

void sum_partials(const float* partials, int64_t count, int64_t stride, float* total, int64_t length) {
  parallel_for(length, count, [&](int64_t begin, int64_t end, int) {
    std::copy(partials + begin, partials + end, total + begin);
    for (int64_t part = 1; part < count; ++part) {
      for (int64_t i = begin; i < end; ++i) total[i] += partials[part * stride + i];
    }
  });
}

}  // namespace gradloom::cpu
