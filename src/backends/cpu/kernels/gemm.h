// The matrix product on one thread, over strided operands: the core of Matmul, attention and convolution.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/kernels/float_ptr.h"

namespace gradloom::cpu {

// A matrix within a larger array. One of the strides is 1.
struct MatrixView {
  ConstFloatPtr data;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  ConstFloatPtr at(int64_t row, int64_t column) const { return data + (row * row_stride + column * column_stride); }
  // The part that starts at this element. A view of nothing stays one.
  MatrixView from(int64_t row, int64_t column) const {
    return {data ? at(row, column) : data, row_stride, column_stride};
  }
  MatrixView transposed() const { return {data, column_stride, row_stride}; }
};

// c[m,n] = a[m,k] b[k,n] + addend. No length is zero. Sums are f32, and a 16-bit c is rounded once. If one factor is
// bf16 and has_bf16_products(), an f32 factor is rounded to bf16, and subnormal numbers count as zero.
struct Gemm {
  int64_t m, n, k;
  MatrixView a, b;
  FloatPtr c;
  int64_t c_stride;
  // Left out to overwrite c, {c, c_stride} to accumulate into it, or {bias, 0}. Its column stride is 1.
  MatrixView addend;

  // The product for at most `count` rows, or columns, of c.
  Gemm rows(int64_t begin, int64_t count) const {
    return {std::min(count, m - begin), n, k, a.from(begin, 0), b, c + begin * c_stride, c_stride,
            addend.from(begin, 0)};
  }
  Gemm columns(int64_t begin, int64_t count) const {
    return {m, std::min(count, n - begin), k, a, b.from(0, begin), c + begin, c_stride, addend.from(0, begin)};
  }
  // At most `count` terms of each sum. Those after the first accumulate into c.
  Gemm terms(int64_t begin, int64_t count) const {
    const MatrixView earlier = begin == 0 ? addend : MatrixView{c, c_stride};
    return {m, n, std::min(count, k - begin), a.from(0, begin), b.from(begin, 0), c, c_stride, earlier};
  }
};

// Enough for any product that is no larger, and whose c is of this type. A multiple of 64, and a few megabytes at most.
int64_t gemm_scratch_bytes(int64_t m, int64_t n, int64_t k, DType c);
// `scratch` is aligned to 64 bytes.
void gemm(const Gemm& product, void* scratch);

// Whether the processor multiplies pairs of bf16 faster than it does f32.
bool has_bf16_products();

// Cuts b[k,n] into dense f32 panels of `width` columns. The last may be narrower, and is padded with zeros to whole
// vectors. `width` is a whole number of vectors, and `packed` is aligned.
void pack_columns(MatrixView b, int64_t k, int64_t n, int64_t width, float* packed);

// A product that is cut at multiples of these leaves no register tile partly used.
constexpr int64_t kGemmRowGrain = 6;
constexpr int64_t kGemmColumnGrain = 16;

}  // namespace gradloom::cpu
