// Copying between dense and strided memory, for elements of any type.
#pragma once

#include "base/shape.h"

namespace gradloom::cpu {

// Where the elements of a tensor lie in a buffer. Axes that continue each other are merged, so that runs are long.
class Strided {
 public:
  // Strides and the offset count elements of `width` bytes.
  Strided(const StridedView& view, int64_t width)
      : view_(view.collapsed()), width_(width), size_(element_count(view.shape)) {}

  int64_t width() const { return width_; }
  int64_t offset() const { return view_.offset; }
  int64_t size() const { return size_; }
  // The same elements come again after this many.
  int64_t period() const { return view_.strides[0] == 0 ? size_ / view_.shape[0] : size_; }
  bool is_dense() const { return view_.shape.size() == 1 && view_.strides[0] == 1; }

  // Whether neighbours in the buffer are a whole run of the last axis apart.
  bool is_transposed() const {
    return view_.shape.size() > 1 && view_.strides.end()[-2] == 1 && view_.strides.back() > 1;
  }
  int64_t run_length() const { return view_.shape.back(); }

  // Positions count in row-major order. This gives the address of [begin, begin + count) if those are adjacent.
  const std::byte* find(const void* buffer, int64_t begin, int64_t count) const;
  void read(const void* buffer, int64_t begin, int64_t count, void* dense) const;
  void write(const void* dense, int64_t begin, int64_t count, void* buffer) const;

 private:
  template <class Run>
  void for_each_run(int64_t begin, int64_t count, const Run& run) const;

  void read_transposed(const void* buffer, int64_t begin, int64_t count, void* dense) const;

  StridedView view_;
  int64_t width_;
  int64_t size_;
};

// Writes the dense transpose of a matrix whose rows are `stride` elements apart.
void transpose_elements(const void* from, int64_t rows, int64_t columns, int64_t stride, int64_t width, void* to);

// These two are threaded.
void copy_bytes(void* destination, const void* source, int64_t bytes);
void write_all(const Strided& layout, const void* dense, void* buffer);

}  // namespace gradloom::cpu
