// Matrices that are stored as small codes, with a scale for each block of them.
#pragma once

#include "ir/op.h"

namespace gradloom {

namespace op {
// (codes, scales, zeros?) {a Coding}: the matrix of (level - zero) * scale, in at least f32. The codes are a row of
// bytes for each row, and the scales are a matrix with an element for each block. The zeros are either floats like the
// scales, or rows of codes.
extern const Op kDequantize;
// (a, codes, scales, zeros?, addend?) {a Coding, has_zeros, transpose_b}: a matmul of two matrices, of which the
// second is a dequantize that is never whole in memory.
extern const Op kQuantizedMatmul;
inline constexpr std::array kQuantizedOps = {&kDequantize, &kQuantizedMatmul};
}  // namespace op

// What the codes mean. Each field is an attribute, and the last three may be left out.
struct Coding {
  int64_t bits = 8;            // 2, 4 or 8; only bytes can be signed
  int64_t columns = 0;         // a row may hold more codes than this
  Ints block;                  // the rows and the columns that share a scale
  std::vector<double> levels;  // what each code of 2 or 4 bits stands for, unless that is the code itself
  int64_t offset = 0;          // the zero, where there are no zeros
  bool high_first = false;     // whether the first code in a byte has its highest bits

  // Fails unless they are in range.
  static Coding of(const Attributes& attributes);
  Attributes attributes() const;

  int64_t bytes_for(int64_t codes) const { return ceil_div(codes * bits, 8); }
  // The shape of the scales.
  Shape blocks(int64_t rows) const { return {ceil_div(rows, block[0]), ceil_div(columns, block[1])}; }
};

// `zeros` may be empty.
Value dequantize(const Coding& coding, Value codes, Value scales, Value zeros = {});
// gather(matrix, indices, 0), where the matrix is a dequantize. Only the rows that are gathered are unpacked.
Value gather_dequantized(Value matrix, Value indices);
// The first `count` codes in each row of bytes, a byte each.
Value unpack_codes(Value bytes, int64_t bits, int64_t count, bool high_first = false);

}  // namespace gradloom
