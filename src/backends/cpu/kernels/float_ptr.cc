#include "backends/cpu/kernels/float_ptr.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/float_ptr.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

void convert_rows(ConstFloatPtr from, int64_t from_stride, FloatPtr to, int64_t to_stride, int64_t rows,
                  int64_t columns) {
  with_type(from, [&](const auto* source) HWY_ATTR {
    with_type(to, [&](auto* target) HWY_ATTR {
      for (int64_t i = 0; i < rows; ++i) copy_row(source + i * from_stride, target + i * to_stride, columns);
    });
  });
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(convert_rows);

void copy_floats(ConstFloatPtr from, FloatPtr to, int64_t count) { copy_rows(from, 0, to, 0, 1, count); }

void copy_rows(ConstFloatPtr from, int64_t from_stride, FloatPtr to, int64_t to_stride, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(convert_rows)(from, from_stride, to, to_stride, rows, columns);
}

}  // namespace gradloom::cpu
#endif
