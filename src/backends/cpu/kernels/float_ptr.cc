#include "backends/cpu/kernels/float_ptr.h"

#include "backends/cpu/kernels/parallel.h"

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

// Zero times a number is NaN unless the number is finite.
bool rows_are_finite(ConstFloatPtr first, int64_t stride, int64_t rows, int64_t columns) {
  Vec nans = splat(0);
  with_type(first, [&](const auto* row) HWY_ATTR {
    for (int64_t i = 0; i < rows; ++i, row += stride) {
      Vec in_row = splat(0);
      for_each_vector(columns, [&](auto at) HWY_ATTR { in_row = hn::MulAdd(at.load(row), splat(0), in_row); });
      nans = hn::Add(nans, in_row);
    }
  });
  return hn::AllFalse(Floats(), hn::IsNaN(nans));
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(convert_rows);
HWY_EXPORT(rows_are_finite);

void copy_floats(ConstFloatPtr from, FloatPtr to, int64_t count) { copy_rows(from, 0, to, 0, 1, count); }

void copy_rows(ConstFloatPtr from, int64_t from_stride, FloatPtr to, int64_t to_stride, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(convert_rows)(from, from_stride, to, to_stride, rows, columns);
}

bool are_finite(ConstFloatPtr first, int64_t stride, int64_t rows, int64_t columns) {
  return HWY_DYNAMIC_DISPATCH(rows_are_finite)(first, stride, rows, columns);
}

void sum_partials(float* partials, int64_t count, int64_t stride, FloatPtr total, int64_t length) {
  parallel_for(length, count, [&](int64_t begin, int64_t end, int) {
    for (int64_t part = 1; part < count; ++part) {
      for (int64_t i = begin; i < end; ++i) partials[i] += partials[part * stride + i];
    }
    copy_floats(partials + begin, total + begin, end - begin);
  });
}

}  // namespace gradloom::cpu
#endif
