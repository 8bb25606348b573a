// Pointers to floats that are stored as f32, bf16 or f16. Kernels compute in f32, and convert at their edges.
#pragma once

#include <cstddef>
#include <type_traits>

#include "base/dtype.h"

namespace gradloom::cpu {

template <class Float>
class BasicFloatPtr {
  template <class T>
  using Like = std::conditional_t<std::is_const_v<Float>, const T, T>;

 public:
  BasicFloatPtr(Float* floats = nullptr) : BasicFloatPtr(floats, DType::kF32) {}
  BasicFloatPtr(Like<void>* data, DType dtype) : data_(data), dtype_(dtype) {}
  template <class Mutable>
    requires std::is_same_v<const Mutable, Float>
  BasicFloatPtr(BasicFloatPtr<Mutable> other) : BasicFloatPtr(other.template as<void>(), other.dtype()) {}

  DType dtype() const { return dtype_; }
  bool is_f32() const { return dtype_ == DType::kF32; }
  int64_t width() const { return is_f32() ? 4 : 2; }
  explicit operator bool() const { return data_ != nullptr; }

  template <class T>
  Like<T>* as() const {
    return static_cast<Like<T>*>(data_);
  }
  // Only if is_f32().
  Float* floats() const { return as<float>(); }

  BasicFloatPtr operator+(int64_t count) const { return {as<std::byte>() + count * width(), dtype_}; }

 private:
  Like<void>* data_;
  DType dtype_;
};

using FloatPtr = BasicFloatPtr<float>;
using ConstFloatPtr = BasicFloatPtr<const float>;

// Narrowing rounds to nearest even, overflows to infinity and keeps NaN. Both run on one thread.
void copy_floats(ConstFloatPtr from, FloatPtr to, int64_t count);
void copy_rows(ConstFloatPtr from, int64_t from_stride, FloatPtr to, int64_t to_stride, int64_t rows, int64_t columns);

bool are_finite(ConstFloatPtr first, int64_t stride, int64_t rows, int64_t columns);

// The elements as f32: where they lie if they are that already, or else in `buffer`.
inline const float* read_f32(ConstFloatPtr from, int64_t count, float* buffer) {  // NOLINT(*-non-const-parameter)
  if (from.is_f32()) return from.floats();
  copy_floats(from, buffer, count);
  return buffer;
}

// Lets `fill(float*)` write the elements: where they belong if they are f32, or else by way of `buffer`.
template <class Fill>
void write_f32(FloatPtr to, int64_t count, float* buffer, const Fill& fill) {
  fill(to.is_f32() ? to.floats() : buffer);
  if (!to.is_f32()) copy_floats(buffer, to, count);
}

// Sets total[0, length) to the sum of `count` rows of `partials`, which are `stride` apart. The rows are added in
// order, so a sum that was split over threads has the same bits on every run. The first is overwritten.
void sum_partials(float* partials, int64_t count, int64_t stride, FloatPtr total, int64_t length);

}  // namespace gradloom::cpu
