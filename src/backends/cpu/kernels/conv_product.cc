#include "backends/cpu/kernels/conv_product.h"

#include "base/shape.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/conv_product.cc"
#include "backends/cpu/kernels/conv_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

void multiply_panel(const IndirectProduct& product) { multiply_indirect<float>(product); }

int64_t vector_lanes() { return kLanes; }
int64_t widest_panel() { return kTileColumns; }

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
