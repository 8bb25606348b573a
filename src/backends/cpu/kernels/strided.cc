#include "backends/cpu/kernels/strided.h"

#include <array>
#include <cstring>

#include "backends/cpu/kernels/parallel.h"

namespace gradloom::cpu {
namespace {

// Every merged axis has at least two elements, and a tensor at most 2^40.
constexpr size_t kMaxRank = 40;
constexpr int64_t kLeastRunsTogether = 4;

template <class F>
void visit_width(int64_t width, const F& f) {
  switch (width) {
    case 1: return f.template operator()<std::uint8_t>();
    case 2: return f.template operator()<std::uint16_t>();
    case 4: return f.template operator()<std::uint32_t>();
    default: return f.template operator()<std::uint64_t>();
  }
}

}  // namespace

// Calls `run(element in the buffer, elements before it in the range, length)` for each stretch of the last axis.
template <class Run>
void Strided::for_each_run(int64_t begin, int64_t count, const Run& run) const {
  const int64_t last = std::ssize(view_.shape) - 1;
  std::array<int64_t, kMaxRank> index;
  int64_t at = view_.offset;
  for (int64_t axis = last; axis >= 0; begin /= view_.shape[axis--]) {
    index[axis] = begin % view_.shape[axis];
    at += index[axis] * view_.strides[axis];
  }
  for (int64_t done = 0; done < count;) {
    const int64_t length = std::min(view_.shape[last] - index[last], count - done);
    run(at, done, length);
    done += length;
    at -= index[last] * view_.strides[last];
    index[last] = 0;
    for (int64_t axis = last - 1; axis >= 0; --axis) {
      at += view_.strides[axis];
      if (++index[axis] < view_.shape[axis]) break;
      at -= view_.shape[axis] * view_.strides[axis];
      index[axis] = 0;
    }
  }
}

const std::byte* Strided::find(const void* buffer, int64_t begin, int64_t count) const {
  const auto* first = static_cast<const std::byte*>(buffer);
  if (is_dense()) return first + (view_.offset + begin) * width_;
  if (view_.strides.back() != 1 || begin % view_.shape.back() + count > view_.shape.back()) return nullptr;
  for_each_run(begin, 1, [&](int64_t at, int64_t, int64_t) { first += at * width_; });
  return first;
}

void transpose_elements(const void* from, int64_t rows, int64_t columns, int64_t stride, int64_t width, void* to) {
  visit_width(width, [&]<class T>() {
    for (int64_t i = 0; i < rows; ++i) {
      const T* row = static_cast<const T*>(from) + i * stride;
      for (int64_t j = 0; j < columns; ++j) static_cast<T*>(to)[j * rows + i] = row[j];
    }
  });
}

// Runs that lie side by side are read together, so that each cache line is fetched once.
void Strided::read_transposed(const void* buffer, int64_t begin, int64_t count, void* dense) const {
  int64_t first_at = 0, first_done = 0, first_length = 0, runs = 0;
  const auto flush = [&] {
    transpose_elements(static_cast<const std::byte*>(buffer) + first_at * width_, first_length, runs,
                       view_.strides.back(), width_, static_cast<std::byte*>(dense) + first_done * width_);
  };
  for_each_run(begin, count, [&](int64_t at, int64_t done, int64_t length) {
    if (at != first_at + runs || length != first_length) {
      flush();
      first_at = at, first_done = done, first_length = length, runs = 0;
    }
    ++runs;
  });
  flush();
}

void Strided::read(const void* buffer, int64_t begin, int64_t count, void* dense) const {
  if (is_transposed() && count >= kLeastRunsTogether * run_length())
    return read_transposed(buffer, begin, count, dense);
  visit_width(width_, [&, stride = view_.strides.back()]<class T>() {
    for_each_run(begin, count, [&](int64_t at, int64_t done, int64_t length) {
      const T* from = static_cast<const T*>(buffer) + at;
      T* to = static_cast<T*>(dense) + done;
      if (stride == 1) {
        std::copy_n(from, length, to);
      } else if (stride == 0) {
        std::fill_n(to, length, T{*from});
      } else {
        for (int64_t i = 0; i < length; ++i) to[i] = from[i * stride];
      }
    });
  });
}

void Strided::write(const void* dense, int64_t begin, int64_t count, void* buffer) const {
  visit_width(width_, [&, stride = view_.strides.back()]<class T>() {
    for_each_run(begin, count, [&](int64_t at, int64_t done, int64_t length) {
      const T* from = static_cast<const T*>(dense) + done;
      T* to = static_cast<T*>(buffer) + at;
      if (stride == 1) {
        std::copy_n(from, length, to);
      } else {
        for (int64_t i = 0; i < length; ++i) to[i * stride] = from[i];
      }
    });
  });
}

void copy_bytes(void* destination, const void* source, int64_t bytes) {
  constexpr int64_t kPiece = 4096;
  if (destination == source || bytes == 0) return;
  parallel_for(ceil_div(bytes, kPiece), kPiece / 16, [&](int64_t begin, int64_t end, int) {
    std::memcpy(static_cast<std::byte*>(destination) + begin * kPiece,
                static_cast<const std::byte*>(source) + begin * kPiece, std::min(end * kPiece, bytes) - begin * kPiece);
  });
}

void write_all(const Strided& layout, const void* dense, void* buffer) {
  parallel_for(layout.size(), 1, [&](int64_t begin, int64_t end, int) {
    layout.write(static_cast<const std::byte*>(dense) + begin * layout.width(), begin, end - begin, buffer);
  });
}

}  // namespace gradloom::cpu
