#pragma once

#include <map>

#include "base/os/file.h"
#include "base/shape.h"

namespace gradloom::data {

constexpr std::string_view kReplaceFile = "the file is cut or damaged, so save or fetch it again";

// The most of one array that is held in memory. A larger one stays in a file.
constexpr int64_t kResidentBytes = 1 << 20;

// Row-major elements in this machine's byte order, in memory or in a file. They are read with system calls and not
// through a mapping, whose pages would count as the process's memory.
class StoredArray {
 public:
  explicit StoredArray(Tensor tensor);
  // The range must lie within the file.
  StoredArray(Type type, std::shared_ptr<const File> file, int64_t offset);

  const Type& type() const { return type_; }
  // Writes `count` elements from element `first` on, converted to `dtype`. Allocates nothing.
  void read(int64_t first, int64_t count, DType dtype, void* destination) const;
  int64_t integer_at(int64_t position) const;
  // All of it. What is in a file is mapped, if it is aligned there.
  Tensor tensor() const;
  // The same, but never mapped.
  Tensor in_memory() const;

 private:
  Type type_;
  Tensor resident_;
  std::shared_ptr<const File> file_;
  int64_t offset_ = 0;
};

using StoredArrays = std::map<std::string, StoredArray>;

Arrays tensors_of(const StoredArrays& arrays);

// Collects an array of unknown length, and moves it to a temporary file once it is large.
class Spool {
 public:
  explicit Spool(DType dtype) : dtype_(dtype) {}

  // Converts the elements from `dtype`.
  void append(DType dtype, const void* elements, int64_t count);
  StoredArray finish(Shape shape);

 private:
  void flush();

  DType dtype_;
  std::vector<std::byte> pending_;
  std::shared_ptr<File> file_;
};

}  // namespace gradloom::data
