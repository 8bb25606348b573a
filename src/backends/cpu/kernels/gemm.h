// The matrix product on one thread, over strided operands: the core of Matmul, attention and convolution.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/kernels/float_ptr.h"
#include "base/shape.h"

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
  // If set, the rows of c that it does not flag are left as they are. a must not be transposed.
  const bool* kept_rows = nullptr;
  // If set, term p of each sum is that at kept_terms[p] - kept_terms[0]. a must be transposed, and b not.
  const std::int32_t* kept_terms = nullptr;

  // The product for at most `count` rows, or columns, of c.
  Gemm rows(int64_t begin, int64_t count) const {
    Gemm part = *this;
    part.m = std::min(count, m - begin);
    part.a = a.from(begin, 0);
    part.c = c + begin * c_stride;
    part.addend = addend.from(begin, 0);
    if (kept_rows != nullptr) part.kept_rows += begin;
    return part;
  }
  Gemm columns(int64_t begin, int64_t count) const {
    Gemm part = *this;
    part.n = std::min(count, n - begin);
    part.b = b.from(0, begin);
    part.c = c + begin;
    part.addend = addend.from(0, begin);
    return part;
  }
  // At most `count` terms of each sum. Those after the first accumulate into c.
  Gemm terms(int64_t begin, int64_t count) const {
    const int64_t first = kept_terms != nullptr ? kept_terms[begin] - kept_terms[0] : begin;
    Gemm part = *this;
    part.k = std::min(count, k - begin);
    part.a = a.from(0, first);
    part.b = b.from(first, 0);
    if (begin > 0) part.addend = {c, c_stride};
    if (kept_terms != nullptr) part.kept_terms += begin;
    return part;
  }
  bool is_masked() const { return kept_rows != nullptr || kept_terms != nullptr; }
};

// The f32 sums of a 16-bit c are carried in scratch from one block of terms to the next, for so many rows at a time.
constexpr int64_t kCarriedRows = 768;

// Calls `multiply(block, next)` for each block of so many columns and terms, where `next` has the b that follows.
template <class Multiply>
void for_each_block(const Gemm& product, int64_t width, int64_t depth, int64_t row_grain, float* carried,
                    const Multiply& multiply) {
  const bool carries = !product.c.is_f32() && depth < product.k;
  const int64_t height =
      carries ? round_up(ceil_div(product.m, ceil_div(product.m, kCarriedRows)), row_grain) : product.m;
  for (int64_t i = 0; i < product.m; i += height) {
    for (int64_t j = 0; j < product.n; j += width) {
      for (int64_t p = 0; p < product.k; p += depth) {
        const bool goes_deeper = p + depth < product.k;
        Gemm block = product.rows(i, height).columns(j, width).terms(p, depth);
        if (carries && p > 0) block.addend = {carried, width};
        if (carries && goes_deeper) {
          block.c = carried;
          block.c_stride = width;
        }
        multiply(block, product.columns(goes_deeper ? j : std::min(j + width, product.n), width)
                            .terms(goes_deeper ? p + depth : 0, depth));
      }
    }
  }
}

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
