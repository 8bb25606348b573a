// Products of small f32 matrices that the caller lays out once, and then uses many times while they are in the cache.
// They cost none of gemm's packing and partial vectors. All of this runs on one thread.
#pragma once

#include <array>
#include <cstddef>

#include "backends/cpu/kernels/gemm.h"

namespace gradloom::cpu {

// Both copy from[rows,columns], whose column stride is 1, and pad what they write with zeros to whole vectors. `to` and
// its stride are multiples of kGemmColumnGrain floats.
void lay_out_rows(MatrixView from, int64_t rows, int64_t columns, float* to, int64_t to_stride);
void lay_out_transposed(MatrixView from, int64_t rows, int64_t columns, float* to, int64_t to_stride);

// Rows that will be read or written later, and that lie too far apart for the processor's own prefetcher. The products
// fetch them a few at a time, which hides the wait.
struct Upcoming {
  struct Rows {
    const std::byte* first;
    int64_t count, bytes, stride;
  };

  void add(MatrixView matrix, int64_t rows, int64_t columns) {
    const int64_t width = matrix.data.width();
    if (rows > 0) list[size++] = {matrix.data.as<std::byte>(), rows, columns * width, matrix.row_stride * width};
  }

  std::array<Rows, 8> list{};
  size_t size = 0;
};

// As gemm, but all is f32, the rows of b and c are padded to whole vectors, and an addend is c itself.
void multiply_cached(const Gemm& product, Upcoming& upcoming);

}  // namespace gradloom::cpu
