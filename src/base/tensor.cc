#include "base/tensor.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/os/system.h"
#include "base/scalar_op.h"
#include "base/suggest.h"

namespace gradloom {
namespace {

template <class T>
Tensor from_values(const Type& type, DType dtype, const std::vector<T>& values) {
  check(std::ssize(values) == type.size(), "{} values cannot fill a tensor of type {}", values.size(), type);
  Tensor tensor = uninitialized(type);
  convert_elements(dtype, values.data(), type.dtype, tensor.data(), tensor.size());
  return tensor;
}

template <class T>
std::vector<T> to_values(const Tensor& tensor, DType dtype) {
  std::vector<T> values(tensor.size());
  convert_elements(tensor.dtype(), tensor.data(), dtype, values.data(), tensor.size());
  return values;
}

}  // namespace

std::shared_ptr<void> allocate(int64_t bytes) {
  std::shared_ptr<void> memory = os::allocate(bytes, kAlignment);
  check(memory != nullptr, "out of memory: {} MiB could not be allocated", bytes >> 20);
  return memory;
}

Tensor::Tensor(DType dtype, Shape shape) : Tensor(dtype, std::move(shape), nullptr) {
  data_ = allocate(size_ * size_of(dtype));
}

Tensor::Tensor(DType dtype, Shape shape, std::shared_ptr<void> data)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)), data_(std::move(data)) {}

size_t Tensor::bytes() const { return size_ * size_of(dtype_); }

Tensor Tensor::reshaped(Shape shape) const {
  if (element_count(shape) != size_) fail("cannot reshape {} to {}", type_of(*this), to_string(shape));
  return {dtype_, std::move(shape), data_};
}

Tensor Tensor::clone() const {
  Tensor copy(dtype_, shape_);
  std::copy_n(data(), bytes(), copy.data());
  return copy;
}

Tensor zeros(const Type& type) {
  Tensor tensor = uninitialized(type);
  std::memset(tensor.data(), 0, tensor.bytes());
  return tensor;
}

Tensor filled(const Type& type, double value) {
  Tensor tensor = uninitialized(type);
  visit_dtype(type.dtype, [&]<class T>() { std::fill_n(tensor.data<T>(), tensor.size(), convert_element<T>(value)); });
  return tensor;
}

Tensor from_doubles(const Type& type, const std::vector<double>& values) {
  return from_values(type, DType::kF64, values);
}
Tensor from_ints(const Type& type, const Ints& values) { return from_values(type, DType::kI64, values); }
std::vector<double> to_doubles(const Tensor& tensor) { return to_values<double>(tensor, DType::kF64); }
Ints to_ints(const Tensor& tensor) { return to_values<int64_t>(tensor, DType::kI64); }

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result(dtype, tensor.shape());
  convert_elements(tensor.dtype(), tensor.data(), dtype, result.data(), tensor.size());
  return result;
}

void convert_elements(DType from, const void* source, DType to, void* destination, int64_t count) {
  if (count == 0) return;
  if (from == to) {
    std::memmove(destination, source, count * size_of(from));
    return;
  }
  scalar_loop(ScalarOp::kConvert, from, to)(destination, source, nullptr, nullptr, count);
}

Tensor rows_of(const Tensor& tensor, int64_t begin, int64_t end) {
  Shape shape = tensor.shape();
  const int64_t row_bytes = element_count(shape, 1, std::ssize(shape)) * size_of(tensor.dtype());
  shape[0] = end - begin;
  const auto owner = std::make_shared<Tensor>(tensor);
  return {tensor.dtype(), std::move(shape), {owner, owner->data() + begin * row_bytes}};
}

bool identical(const Tensor& a, const Tensor& b) {
  if (type_of(a) != type_of(b)) return false;
  return a.size() == 0 || a.data() == b.data() || std::memcmp(a.data(), b.data(), a.bytes()) == 0;
}

bool is_uniform(const Tensor& tensor) {
  const int64_t width = size_of(tensor.dtype());
  return tensor.size() > 0 && std::memcmp(tensor.data(), tensor.data() + width, tensor.bytes() - width) == 0;
}

Arrays cloned(Arrays arrays) {
  for (auto& [name, array] : arrays) array = array.clone();
  return arrays;
}

void overwrite(Arrays tensors, const Arrays& values) {
  for (const auto& [name, value] : values) {
    if (!tensors.contains(name)) {
      std::vector<std::string> known;
      for (const auto& [other, tensor] : tensors) known.push_back(other);
      throw UsageError(strf("there is no weight '{}'{}", name, suggest(name, known)));
    }
    require(value.data() != nullptr || value.size() == 0, "the new value of '{}' has no memory", name);
    require(value.shape() == tensors[name].shape(), "the weight '{}' is {}, but its new value is {}", name,
            type_of(tensors[name]), type_of(value));
  }
  for (const auto& [name, value] : values) {
    convert_elements(value.dtype(), value.data(), tensors[name].dtype(), tensors[name].data(), value.size());
  }
}

}  // namespace gradloom
