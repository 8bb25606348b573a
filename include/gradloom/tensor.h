#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace gradloom {

/// An element type. A `kBool` is one byte that holds 0 or 1.
enum class DType : std::uint8_t { kBool, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64, kF16, kBF16, kF32, kF64 };

using Shape = std::vector<std::int64_t>;

/// A dense row-major array in host memory. Copies share their elements.
class Tensor {
 public:
  /// Holds no elements.
  Tensor() = default;
  /// Allocates elements and leaves them uninitialised.
  Tensor(DType dtype, Shape shape);
  /// Refers to elements that `data` keeps alive.
  Tensor(DType dtype, Shape shape, std::shared_ptr<void> data);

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
