#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "gradloom/api.h"

namespace gradloom {

/// An element type. A `kBool` is one byte that holds 0 or 1.
enum class DType : std::uint8_t { kBool, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64, kF16, kBF16, kF32, kF64 };

using Shape = std::vector<std::int64_t>;

/// In a declared shape, a length that is left open.
constexpr std::int64_t kDynamic = -1;

struct GRADLOOM_API TensorType {
  DType dtype = DType::kF32;
  Shape shape;

  std::int64_t rank() const { return std::ssize(shape); }
  /// The number of elements. These two fail on a length that is left open.
  std::int64_t size() const;
  std::int64_t bytes() const;
  bool operator==(const TensorType&) const = default;
};

template <class T>
constexpr DType element_type() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= sizeof(double));
  using enum DType;
  if constexpr (std::is_same_v<T, bool>) return kBool;
  if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? kF32 : kF64;
  if constexpr (std::is_signed_v<T>) return sizeof(T) == 1 ? kI8 : sizeof(T) == 2 ? kI16 : sizeof(T) == 4 ? kI32 : kI64;
  return sizeof(T) == 1 ? kU8 : sizeof(T) == 2 ? kU16 : sizeof(T) == 4 ? kU32 : kU64;
}

/// A dense row-major array in host memory. Copies share their elements.
class GRADLOOM_API Tensor {
 public:
  /// Holds no elements.
  Tensor() = default;
  /// Allocates elements and leaves them uninitialised.
  Tensor(DType dtype, Shape shape);
  /// Refers to elements that `data` keeps alive.
  Tensor(DType dtype, Shape shape, std::shared_ptr<void> data);

  /// Takes over these elements. Fails unless they fill the shape.
  template <class T>
  static Tensor of(Shape shape, std::vector<T> elements) {
    // A vector of bool holds bits.
    using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
    const auto owner = std::make_shared<std::vector<Stored>>();
    if constexpr (std::is_same_v<T, bool>) {
      owner->assign(elements.begin(), elements.end());
    } else {
      *owner = std::move(elements);
    }
    return Tensor(element_type<T>(), {std::ssize(*owner)}, {owner, owner->data()}).reshaped(std::move(shape));
  }
  /// Refers to elements that the caller keeps alive. Const ones may be given only as data, which is never written.
  template <class T>
  static Tensor borrow(Shape shape, const T* elements) {
    return {element_type<T>(), std::move(shape), {std::shared_ptr<void>(), const_cast<T*>(elements)}};
  }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  /// The number of elements.
  std::int64_t size() const { return size_; }
  std::size_t bytes() const;

  template <class T = std::byte>
  T* data() {
    return static_cast<T*>(data_.get());
  }
  template <class T = std::byte>
  const T* data() const {
    return static_cast<const T*>(data_.get());
  }

  /// The same elements under another shape of the same size.
  Tensor reshaped(Shape shape) const;
  /// A copy with elements of its own.
  Tensor clone() const;

 private:
  DType dtype_ = DType::kF32;
  Shape shape_ = {0};
  std::int64_t size_ = 0;
  std::shared_ptr<void> data_;
};

/// Arrays by name.
using Arrays = std::map<std::string, Tensor>;

}  // namespace gradloom
