#include "backends/cpu/kernels/conv_product.h"

#include <algorithm>

#include "base/shape.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/conv_product.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

// The sums take at most three quarters of the vector registers, and each row takes a general register.
constexpr int kMostVectors = HWY_ARCH_X86 && kLanes < 16 ? 2 : 4;
constexpr int most_rows(int vectors) { return std::min(8, 6 * kMostVectors / vectors); }

template <int kRows, int kVectors, class Last>
HWY_INLINE void store_tile(const Vec (&sums)[kRows][kVectors], const IndirectProduct& product, const Lookup* rows,
                           Last last) {
  HWY_UNROLL(8)
  for (int i = 0; i < kRows; ++i) {
    float* c = product.c + rows[i].row * product.c_stride;
    const auto store = [&](Vec sum, auto at)
                           HWY_ATTR { at.store(product.accumulate ? hn::Add(sum, at.load(c)) : sum, c); };
    for (int j = 0; j < kVectors - 1; ++j) store(sums[i][j], WholeVector{j * kLanes});
    store(sums[i][kVectors - 1], last);
  }
}

template <int kRows, int kVectors>
HWY_INLINE void multiply_tile(const IndirectProduct& product, const Lookup* rows) {
  constexpr int64_t kWidth = kVectors * kLanes, kLast = kWidth - kLanes;
  Vec sums[kRows][kVectors];
  const float* a[kRows];
  for (int i = 0; i < kRows; ++i) {
    a[i] = product.a + rows[i].offset;
    for (int j = 0; j < kVectors; ++j) sums[i][j] = splat(0);
  }
  for (const Lookup term : product.terms) {
    const float* b = product.b + term.row * product.b_stride;
    Vec b_row[kVectors];
    for (int j = 0; j < kVectors; ++j) b_row[j] = hn::LoadU(Floats(), b + j * kLanes);
    for (int i = 0; i < kRows; ++i) {
      const Vec a_element = splat(a[i][term.offset]);
      for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(a_element, b_row[j], sums[i][j]);
    }
  }
  if (product.columns == kWidth) {
    store_tile(sums, product, rows, WholeVector{kLast});
  } else {
    store_tile(sums, product, rows, PartialVector{kLast, static_cast<size_t>(product.columns - kLast)});
  }
}

// Covers the rows with tiles of kRows, and what is left with a shorter one.
template <int kRows, int kVectors>
HWY_NOINLINE void multiply_rows(const IndirectProduct& shared, std::span<const Lookup> rows) {
  const IndirectProduct product = shared;  // which no store can alias
  for (; rows.size() >= kRows; rows = rows.subspan(kRows)) multiply_tile<kRows, kVectors>(product, rows.data());
  if constexpr (kRows > 1) {
    if (!rows.empty()) multiply_rows<kRows - 1, kVectors>(shared, rows);
  }
}

template <int kVectors>
HWY_INLINE void multiply_vectors(const IndirectProduct& product) {
  if constexpr (kVectors > 1) {
    if (product.columns <= (kVectors - 1) * kLanes) return multiply_vectors<kVectors - 1>(product);
  }
  multiply_rows<most_rows(kVectors), kVectors>(product, product.rows);
}

void multiply_panel(const IndirectProduct& product) { multiply_vectors<kMostVectors>(product); }

int64_t vector_lanes() { return kLanes; }
int64_t widest_panel() { return kMostVectors * kLanes; }

void pack_term_rows(std::span<const Lookup> terms, ConstFloatPtr matrix, int64_t stride, int64_t columns,
                    float* panel) {
  with_type(matrix, [&](const auto* first) HWY_ATTR {
    for (const Lookup term : terms) {
      const auto* row = first + term.row * stride;
      for_each_vector(columns, [&](auto at) HWY_ATTR { hn::Store(at.load(row), Floats(), panel + at.begin); });
      panel += round_up(columns, kLanes);
    }
  });
}

void unpack_rows(const float* panel, std::span<const Lookup> rows, FloatPtr matrix, int64_t stride, int64_t columns) {
  with_type(matrix, [&](auto* first) HWY_ATTR {
    for (int64_t i = 0; i < std::ssize(rows); ++i) copy_row(panel + i * columns, first + rows[i].row * stride, columns);
  });
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(multiply_panel);
HWY_EXPORT(vector_lanes);
HWY_EXPORT(widest_panel);
HWY_EXPORT(pack_term_rows);
HWY_EXPORT(unpack_rows);

void multiply(const IndirectProduct& product) { HWY_DYNAMIC_DISPATCH(multiply_panel)(product); }
int64_t vector_lanes() { return HWY_DYNAMIC_DISPATCH(vector_lanes)(); }
int64_t widest_panel() { return HWY_DYNAMIC_DISPATCH(widest_panel)(); }

void pack_term_rows(std::span<const Lookup> terms, ConstFloatPtr matrix, int64_t stride, int64_t columns,
                    float* panel) {
  HWY_DYNAMIC_DISPATCH(pack_term_rows)(terms, matrix, stride, columns, panel);
}

void unpack_rows(const float* panel, std::span<const Lookup> rows, FloatPtr matrix, int64_t stride, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(unpack_rows)(panel, rows, matrix, stride, columns);
}

}  // namespace gradloom::cpu
#endif
