#include "backends/cpu/kernels/indexing.h"

#include <cstring>

#include "backends/cpu/kernels/parallel.h"

namespace gradloom::cpu {
namespace {

void check_indices(std::span<const int64_t> indices, int64_t length) {
  for (const int64_t index : indices) wrap_index(index, length);
}

}  // namespace

void gather(const Fold& fold, int64_t width, const void* x, std::span<const int64_t> indices, void* result) {
  check_indices(indices, fold.length);
  const int64_t row_bytes = fold.inner * width;
  const int64_t count = std::ssize(indices);
  parallel_for(fold.outer * count, fold.inner + 8, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin, outer = begin / count, i = begin % count; row < end; ++row) {
      const int64_t source = outer * fold.length + wrap_index(indices[i], fold.length);
      std::memcpy(static_cast<std::byte*>(result) + row * row_bytes,
                  static_cast<const std::byte*>(x) + source * row_bytes, row_bytes);
      if (++i < count) continue;
      i = 0;
      ++outer;
    }
  });
}

// Each thread owns some rows of x and skips the updates to others, so updates to one row keep their order.
void scatter(const Fold& fold, int64_t width, ScalarLoop combine, std::span<const int64_t> indices, const void* updates,
             void* x) {
  check_indices(indices, fold.length);
  const int64_t count = std::ssize(indices);
  if (count == 0) return;
  const int64_t row_bytes = fold.inner * width;
  const int64_t cost = ceil_div(count * fold.inner, fold.length);
  parallel_for(fold.outer * fold.length, cost, [&](int64_t begin, int64_t end, int) {
    for (int64_t outer = begin / fold.length; outer * fold.length < end; ++outer) {
      for (int64_t i = 0; i < count; ++i) {
        const int64_t row = outer * fold.length + wrap_index(indices[i], fold.length);
        if (row < begin || row >= end) continue;
        std::byte* target = static_cast<std::byte*>(x) + row * row_bytes;
        combine(target, static_cast<const std::byte*>(updates) + (outer * count + i) * row_bytes, target, nullptr,
                fold.inner);
      }
    }
  });
}

}  // namespace gradloom::cpu
