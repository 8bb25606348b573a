#include "backends/cpu/kernels/partial_sums.h"

#include "backends/cpu/kernels/parallel.h"

namespace gradloom::cpu {

void sum_partials(float* partials, int64_t count, int64_t stride, FloatPtr total, int64_t length) {
  parallel_for(length, count, [&](int64_t begin, int64_t end, int) {
    for (int64_t part = 1; part < count; ++part) {
      for (int64_t i = begin; i < end; ++i) partials[i] += partials[part * stride + i];
    }
    copy_floats(partials + begin, total + begin, end - begin);
  });
}

}  // namespace gradloom::cpu
