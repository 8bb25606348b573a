#include "store/stored_array.h"

#include <algorithm>
#include <array>

#include "base/tensor.h"

namespace gradloom::data {
namespace {

// A file may spell true with any byte but 0.
void read_elements(const File& file, int64_t offset, DType dtype, int64_t count, void* destination) {
  file.read(offset, count * size_of(dtype), destination);
  if (dtype != DType::kBool) return;
  for (std::uint8_t& byte : std::span(static_cast<std::uint8_t*>(destination), count)) byte = byte == 0 ? 0 : 1;
}

}  // namespace

StoredArray::StoredArray(Tensor tensor) : type_(type_of(tensor)), resident_(std::move(tensor)) {}

StoredArray::StoredArray(Type type, std::shared_ptr<const File> file, int64_t offset)
    : type_(std::move(type)), file_(std::move(file)), offset_(offset) {
  if (type_.bytes() > kResidentBytes) return;
  resident_ = tensor();
  file_ = nullptr;
}

void StoredArray::read(int64_t first, int64_t count, DType dtype, void* destination) const {
  const int64_t width = size_of(type_.dtype);
  if (!file_) return convert_elements(type_.dtype, resident_.data() + first * width, dtype, destination, count);
  if (dtype == type_.dtype) return read_elements(*file_, offset_ + first * width, dtype, count, destination);
  alignas(kAlignment) std::array<std::byte, 1 << 15> block;
  for (int64_t done = 0; done < count;) {
    const int64_t part = std::min<int64_t>(count - done, std::ssize(block) / width);
    read_elements(*file_, offset_ + (first + done) * width, type_.dtype, part, block.data());
    convert_elements(type_.dtype, block.data(), dtype, static_cast<char*>(destination) + done * size_of(dtype), part);
    done += part;
  }
}

int64_t StoredArray::integer_at(int64_t position) const {
  int64_t number = 0;
  read(position, 1, DType::kI64, &number);
  return number;
}

Tensor StoredArray::tensor() const {
  if (!file_) return resident_;
  if (type_.bytes() > kResidentBytes && offset_ % size_of(type_.dtype) == 0 && type_.dtype != DType::kBool) {
    return {type_.dtype, type_.shape, file_->map(offset_, type_.bytes())};
  }
  return in_memory();
}

Tensor StoredArray::in_memory() const {
  if (!file_) return resident_;
  Tensor copy = uninitialized(type_);
  read(0, copy.size(), copy.dtype(), copy.data());
  return copy;
}

Arrays tensors_of(const StoredArrays& arrays) {
  Arrays tensors;
  for (const auto& [name, array] : arrays) tensors.emplace(name, array.tensor());
  return tensors;
}

void Spool::append(DType dtype, const void* elements, int64_t count) {
  const size_t used = pending_.size();
  pending_.resize(used + count * size_of(dtype_));
  convert_elements(dtype, elements, dtype_, pending_.data() + used, count);
  if (std::ssize(pending_) > kResidentBytes) flush();
}

void Spool::flush() {
  if (!file_) file_ = std::make_shared<File>();
  file_->append(pending_.data(), std::ssize(pending_));
  pending_.clear();
}

StoredArray Spool::finish(Shape shape) {
  if (file_) {
    flush();
    return {{dtype_, std::move(shape)}, file_, 0};
  }
  Tensor tensor(dtype_, std::move(shape));
  std::ranges::copy(pending_, tensor.data());
  return StoredArray(tensor);
}

}  // namespace gradloom::data
