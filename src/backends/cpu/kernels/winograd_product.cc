// Planes are small, dense and whole vectors wide, so unlike gemm this multiplies them where they lie, without packing.
#include "backends/cpu/kernels/winograd.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/winograd_product.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

// The sums take three quarters of the vector registers.
constexpr int kMostRows = 6;
constexpr int kMostVectors = kVectorRegisters * 3 / 4 / kMostRows;

struct Product {
  int64_t depth;
  int64_t a_row_stride;
  int64_t a_column_stride;
  int64_t width;  // of b and c
  bool accumulate;
};

template <int kRows, int kVectors>
HWY_INLINE void multiply_tile(const Product& product, const float* a, const float* b, float* c) {
  Vec sums[kRows][kVectors];
  for (int i = 0; i < kRows; ++i) {
    for (int j = 0; j < kVectors; ++j) sums[i][j] = splat(0);
  }
  int64_t steps = product.depth;
  do {
    Vec b_row[kVectors];
    for (int j = 0; j < kVectors; ++j) b_row[j] = hn::Load(Floats(), b + j * kLanes);
    for (int i = 0; i < kRows; ++i) {
      const Vec a_element = splat(a[i * product.a_row_stride]);
      for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(a_element, b_row[j], sums[i][j]);
    }
    a += product.a_column_stride;
    b += product.width;
  } while (--steps > 0);
  HWY_UNROLL(6)
  for (int i = 0; i < kRows; ++i) {
    HWY_UNROLL(4)
    for (int j = 0; j < kVectors; ++j) {
      float* element = c + i * product.width + j * kLanes;
      hn::Store(product.accumulate ? hn::Add(sums[i][j], hn::Load(Floats(), element)) : sums[i][j], Floats(), element);
    }
  }
}

// Covers `rows` with tiles of kRows, and what is left with shorter ones.
template <int kRows, int kVectors>
void multiply_panel(Product product, int64_t rows, const float* a, const float* b, float* c) {
  for (; rows >= kRows; rows -= kRows, a += kRows * product.a_row_stride, c += kRows * product.width) {
    multiply_tile<kRows, kVectors>(product, a, b, c);
  }
  if constexpr (kRows > 1) {
    if (rows > 0) multiply_panel<kRows - 1, kVectors>(product, rows, a, b, c);
  }
}

// Likewise covers `columns`.
template <int kVectors>
void multiply(const Product& product, int64_t rows, int64_t columns, const float* a, const float* b, float* c) {
  constexpr int64_t kColumns = kVectors * kLanes;
  for (; columns >= kColumns; columns -= kColumns, b += kColumns, c += kColumns) {
    multiply_panel<kMostRows, kVectors>(product, rows, a, b, c);
  }
  if constexpr (kColumns > kWinogradGrain) multiply<kVectors - 1>(product, rows, columns, a, b, c);
}

void multiply_planes(Planes a, bool transpose_a, Planes b, Planes c, bool accumulate) {
  const Product product{.depth = b.rows,
                        .a_row_stride = transpose_a ? 1 : a.columns,
                        .a_column_stride = transpose_a ? a.columns : 1,
                        .width = c.columns,
                        .accumulate = accumulate};
  for (int64_t point = 0; point < kWinogradPoints; ++point) {
    multiply<kMostVectors>(product, c.rows, c.columns, a.plane(point), b.plane(point), c.plane(point));
  }
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(multiply_planes);

void multiply_planes(Planes a, bool transpose_a, Planes b, Planes c, bool accumulate) {
  HWY_DYNAMIC_DISPATCH(multiply_planes)(a, transpose_a, b, c, accumulate);
}

}  // namespace gradloom::cpu
#endif
